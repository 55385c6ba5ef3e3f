"""One private Ray cluster, with two replicas."""

import asyncio
import ipaddress
import json
import os
from unittest import mock

import numpy as np
import psutil
import pytest
from grpc import StatusCode

from benchmarks.server import running_server
from benchmarks.soak import calls_around
from igserve.client import AsyncClient, Client, IgserveError, Text
from tests.examples import PAGE, PAIR

KEY = "replica-key-0123456789"

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="each replica needs a core")


@pytest.fixture(scope="module")
def server(bundles):
    flags = "--device", "cpu", "--replicas", 2, "--drain-seconds", 1
    with (
        mock.patch.dict(os.environ, IGSERVE_KEYS=KEY),
        running_server(bundles["bert"], bundles["visible"], *flags) as own,
    ):
        os.environ.pop("IGSERVE_KEYS")
        yield own
        started = processes_of(own)
    assert (own.process.returncode, psutil.wait_procs(started, timeout=30)[1]) == (0, [])


def processes_of(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def test_the_same_answers_errors_and_key_check(server, client):
    with Client(server.address, key=KEY) as own, Client(server.address) as keyless:
        assert own.list_models() == [model for model in client.list_models() if model.name in ("bert", "visible")]
        *_, last = own.explain_stream(PAGE, model="visible", steps=5)
        expected = client.explain(PAGE, model="visible", steps=5)
        assert [n.score for n in last.explanation.nodes] == pytest.approx([n.score for n in expected.nodes], abs=1e-4)
        secants = (each.explain([PAIR, PAIR], model="bert", rule="secant")[1].input_score for each in (own, client))
        assert next(secants) == pytest.approx(next(secants), abs=1e-4)
        long = Text("a dog " * 250)
        np.testing.assert_allclose(*(each.attend(long, model="bert").weights for each in (own, client)), atol=1e-5)
        refusals = {
            StatusCode.UNAUTHENTICATED: lambda: keyless.predict(PAIR, model="bert"),
            StatusCode.NOT_FOUND: lambda: own.attend(PAIR, model="nope"),
            StatusCode.INVALID_ARGUMENT: lambda: own.explain(PAIR, model="bert", target="nope"),
            StatusCode.DEADLINE_EXCEEDED: lambda: own.explain(long, model="bert", steps=2000, timeout=1),
        }
        for code, call in refusals.items():
            with pytest.raises(IgserveError) as refusal:
                call()
            assert (refusal.value.code, bool(refusal.value.request_id)) == (code, True)


def test_the_replicas_log_lines_come_through(server):
    lines = [json.loads(line) for line in server.log.read_text().splitlines() if "loaded bert" in line]
    assert [line["level"] for line in lines] == ["info", "info"]


def test_nothing_listens_beyond_loopback(server):
    sockets = [s for process in processes_of(server) for s in process.net_connections() if s.status == "LISTEN"]
    addresses = {ipaddress.ip_address(socket.laddr.ip.removeprefix("::ffff:")) for socket in sockets}
    assert {address.is_loopback for address in addresses} == {True}


def test_killing_a_replica_under_load_loses_no_call(server):
    replicas = [process for process in processes_of(server) if "ServeReplica" in " ".join(process.cmdline())]
    assert len(replicas) == 2

    async def load():
        async with AsyncClient(server.address, key=KEY) as client:
            return await calls_around(replicas[0].kill, client, 2, model="bert")

    assert set(asyncio.run(load())) == {"OK"}
    assert "a replica was lost" in server.log.read_text()


def test_starting_fails_if_ray_has_renamed_what_keeps_it_on_loopback(bundles):
    renamed = """
from igserve.runtime.transport import cluster
start = cluster.ray_cluster
def without_the_name(address):
    import contextlib
    stack = contextlib.ExitStack()
    stack.enter_context(start(address))
    from ray.serve._private import replica
    del replica.add_port_to_grpc_server
    return stack
cluster.ray_cluster = without_the_name
"""
    failure = pytest.raises(RuntimeError, match="cannot keep to loopback")
    with failure, running_server(bundles["bert"], "--replicas", 1, first=renamed):
        pass
