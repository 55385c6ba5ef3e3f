"""What a live server does when its files, its device or its callers let it down."""

import asyncio
import shutil
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.server import running_server
from igserve.client import AsyncClient, Client, IgserveError, Text
from igserve.runtime.bundle.files import WEIGHTS, Bundle
from igserve.runtime.errors import BundleError
from igserve.runtime.served import ServedModel
from igserve.runtime.service import Service
from igserve.runtime.settings import Settings
from tests.examples import PAIR

# Each makes the server fail from the moment that it gets a text of 40 tokens.
LOST_DEVICE = """
from igserve.runtime.models.bert.model import BertModel
run, is_lost = BertModel.run, []
def run_until_lost(self, work):
    is_lost.extend(block for block in work.blocks if block.length == 42)
    if is_lost:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return run(self, work)
BertModel.run = run_until_lost
"""
DEAD_THREAD = """
from igserve.runtime.scheduling.scheduler import Lane
Lane.note_pass = lambda self, tokens, seconds: 1 / (tokens - 42)
"""


@pytest.mark.parametrize("backend", ["torch", "onnx", "torchscript"])
def test_a_loaded_model_never_depends_on_its_files_again(bundles, client, tmp_path, backend):
    live = shutil.copytree(bundles["bert"], tmp_path / "bert")
    expected = client.explain(PAIR, model="bert", steps=5)
    with running_server(live, "--backend", backend, "--lazy-gradients") as server, Client(server.address) as own:
        for file in live.iterdir():  # in place, as `cp` does it: first to nothing, and then to other bytes
            file.write_bytes(bytes(file.stat().st_size * (file.suffix == ".data")))
        e = own.explain(PAIR, steps=5)
    np.testing.assert_allclose(e.prediction.logits, expected.prediction.logits, atol=1e-4)
    np.testing.assert_allclose([w.score for w in e.words], [w.score for w in expected.words], atol=1e-4)


def test_a_file_that_changes_between_the_check_and_the_loading_is_refused(bundles, tmp_path):
    bundle = Bundle.open(shutil.copytree(bundles["bert"], tmp_path / "bert"))
    shutil.copy(bundles["distilbert"] / WEIGHTS, bundle.folder)
    with pytest.raises(BundleError, match="changed while it was loaded"):
        ServedModel(bundle, Settings("cpu"))


@pytest.mark.parametrize("fault", [LOST_DEVICE, DEAD_THREAD], ids=["lost device", "dead thread"])
def test_a_server_that_cannot_compute_turns_unhealthy_and_exits(bundles, fault):
    with (
        running_server(bundles["bert"], "--device", "cpu", first=fault) as server,
        Client(server.address, retry_seconds=0) as client,
        grpc.insecure_channel(server.address) as channel,
    ):
        health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest(), timeout=30)
        assert (next(health).status, bool(client.predict(PAIR).label)) == (health_pb2.HealthCheckResponse.SERVING, True)
        with pytest.raises(IgserveError) as failure:
            client.predict([Text("dog " * 40)], timeout=20)
        assert failure.value.code == grpc.StatusCode.UNAVAILABLE
        assert (next(health).status, server.process.wait(30)) == (health_pb2.HealthCheckResponse.NOT_SERVING, 1)
        assert "no more passes can run" in server.log.read_text()


def test_a_flood_is_refused_while_the_server_is_too_busy_to_read_it_and_other_calls_keep_their_place(bundles):
    stalls = "import signal, time; signal.signal(signal.SIGUSR1, lambda *_: time.sleep(6))"

    async def flood(server):
        async with AsyncClient(server.address, retry_seconds=0) as client:
            await client.predict(PAIR)
            server.process.send_signal(signal.SIGUSR1)
            await asyncio.sleep(0.5)
            calls = [asyncio.create_task(client.predict(PAIR)) for _ in range(600)]
            other = asyncio.create_task(client.inspect(PAIR))
            first = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            return first[0].pop().exception(), outcomes, await other

    with running_server(bundles["bert"], first=stalls) as server:
        first, outcomes, other = asyncio.run(flood(server))
    assert (first.code, first.retry_seconds > 0, bool(other.words)) == (grpc.StatusCode.RESOURCE_EXHAUSTED, True, True)
    codes = Counter(getattr(outcome, "code", "OK") for outcome in outcomes)
    assert (len(codes), 200 <= codes["OK"] <= 205) == (2, True), codes


def test_both_sides_ping_a_silent_connection_and_the_server_takes_a_ping_every_ten_seconds(client):
    """The peers are bare HTTP/2 sockets, so that the frames can be seen."""
    preface, settings, acknowledge = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 4, 1
    ping, go_away = 6, 7

    def frame(kind, flags=0, body=b""):
        return len(body).to_bytes(3) + bytes([kind, flags]) + bytes(4) + body

    def answer_frames(peer, seconds, seen):
        peer.settimeout(0.5)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            try:
                header = peer.recv(9, socket.MSG_WAITALL)
            except TimeoutError:
                continue
            assert header, "the connection was closed"
            body = peer.recv(size, socket.MSG_WAITALL) if (size := int.from_bytes(header[:3])) else b""
            if header[3] in (settings, ping) and not header[4] & acknowledge:
                peer.sendall(frame(header[3], acknowledge, body * (header[3] == ping)))
            seen.append(tuple(header[3:5]))

    host, port = client.address.split(":")
    from_server, from_client, replies = [], [], []
    with (
        socket.create_connection((host, int(port))) as to_server,
        socket.create_connection((host, int(port))) as pinging,
        socket.create_server(("127.0.0.1", 0)) as listener,
        ThreadPoolExecutor(3) as threads,
        Client(f"127.0.0.1:{listener.getsockname()[1]}") as waiting,
    ):
        threads.submit(waiting.explain, PAIR)
        with listener.accept()[0] as to_client:
            to_client.recv(len(preface), socket.MSG_WAITALL)
            to_client.sendall(frame(settings))
            to_server.sendall(preface + frame(settings))
            pinging.sendall(preface + frame(settings))
            for peer, seen in (to_client, from_client), (to_server, from_server):
                answer_frames(peer, 1, seen)
                seen.clear()
            watching = threads.map(answer_frames, [to_client, to_server], [30, 30], [from_client, from_server])
            for seconds in 10, 10, 10, 1:  # by default, the third early ping ends the connection
                pinging.sendall(frame(ping, 0, bytes(8)))
                answer_frames(pinging, seconds, replies)
            list(watching)
    assert ((ping, 0) in from_client, (ping, 0) in from_server, (go_away, 0) in replies) == (True, True, False)


def test_a_replica_loads_the_served_bundle_or_none(bundles):
    with pytest.raises(BundleError, match="is not the one that is served"):
        Service([bundles["roberta"]], Settings("cpu"), [Bundle.open(bundles["bert"]).hash])
