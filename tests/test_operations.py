import asyncio
import json
import re
import urllib.request

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.server import running_server
from benchmarks.soak import calls_around
from igserve.client import AsyncClient, Client, IgserveError, Text
from igserve.v1 import explainer_pb2 as pb
from igserve.v1.explainer_pb2_grpc import ExplainerServiceStub
from tests.examples import PAIR

SERVICE = "igserve.v1.ExplainerService"


def test_health_and_reflection(client):
    with grpc.insecure_channel(client.address) as channel:
        for name in "", SERVICE:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name))
            assert reply.status == reply.SERVING
        reflected = ProtoReflectionDescriptorDatabase(channel)
        assert SERVICE in reflected.get_services()
        assert "Explain" in DescriptorPool(reflected).FindServiceByName(SERVICE).methods_by_name


def test_logs_metrics_and_trailers_tell_of_calls_and_never_of_their_text(bundles, monkeypatch):
    for name, value in {"BUNDLES": bundles["bert"], "METRICS_PORT": 0, "BACKEND": "torch", "PORT": 1}.items():
        monkeypatch.setenv(f"IGSERVE_{name}", str(value))
    with running_server() as server, Client(server.address) as client, grpc.insecure_channel(server.address) as channel:
        explanation = client.explain(Text("secret dog"))
        with pytest.raises(IgserveError, match="secret") as refusal:
            client.explain(Text("secret"), target="secret")
        with pytest.raises(IgserveError):
            client.predict(PAIR, model="secret")
        request = pb.PredictRequest(inputs=[pb.Input(text="secret"), pb.Input(text=""), pb.Input()])
        _, call = ExplainerServiceStub(channel).Predict.with_call(request, metadata=[("x-request-id", "mine-1")])
        log = server.log.read_text()
        with urllib.request.urlopen("http://" + re.search(r"metrics on (127.0.0.1:\d+)", log)[1]) as response:
            metrics = response.read().decode()

    assert explanation.prediction.origin.backend == "torch"
    assert "secret" not in log + metrics
    lines = {line["request_id"]: line for line in map(json.loads, log.splitlines()) if line["message"] == "call"}
    assert lines[refusal.value.request_id]["code"] == "INVALID_ARGUMENT"
    mine = lines["mine-1"]
    assert 0 < mine["compute_ms"] <= mine["total_ms"]
    assert re.fullmatch(
        r"parse;dur=\S+, queue;dur=\S+, compute;dur=\S+", dict(call.trailing_metadata())["server-timing"]
    )
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    counts = {(s.labels["rpc"], s.labels["code"]): s.value for s in samples if s.name == "igserve_calls_total"}
    codes = {"Explain": ("OK", "INVALID_ARGUMENT"), "Predict": ("OK", "NOT_FOUND")}
    assert counts == {(rpc, code): 1 for rpc in codes for code in codes[rpc]}
    failed = [(s.labels["code"], s.value) for s in samples if s.name == "igserve_item_errors_total"]
    assert (failed, mine["item_errors"]) == ([("INVALID_ARGUMENT", 2)], 2)
    assert [s.value for s in samples if s.name == "igserve_evaluations_total"] == [explanation.evaluations]


@pytest.mark.parametrize(
    ("name", "value"), [("PORT", "tcp://10.0.0.1:50051"), ("BACKEND", "jax"), ("ALLOW_UNAUTHENTICATED", "maybe")]
)
def test_a_bad_variable_is_named(igserve, monkeypatch, name, value):
    monkeypatch.setenv(f"IGSERVE_{name}", value)
    status, _, complaint = igserve("serve", "bundle")
    assert status == 2
    assert f"IGSERVE_{name}" in complaint


def test_sigterm_finishes_what_it_can_and_sends_the_rest_elsewhere(bundles):
    with (
        running_server(bundles["bert"], "--drain-seconds", 5) as server,
        Client(server.address, retry_seconds=0) as client,
    ):
        endless = [client.explain_stream(Text("a dog " * 250), steps=2048) for _ in range(8)]
        short = client.explain_stream(Text("a dog " * 20), tolerance=1e-7)
        for stream in *endless, short:
            next(stream)
        server.process.terminate()
        assert list(short)[-1].progress.fraction_done == 1
        with pytest.raises(IgserveError, match="the server is stopping") as refusal:
            list(endless[-1])
        assert refusal.value.code == grpc.StatusCode.UNAVAILABLE
        assert server.process.wait(30) == 0


def test_after_sigterm_under_load_every_call_is_answered_or_unavailable_and_a_second_server_loses_none(bundles):
    async def load(old, new):
        async with (
            AsyncClient(old.address, retry_seconds=0) as alone,
            AsyncClient(f"ipv4:{old.address},{new.address}") as either,
        ):
            return await asyncio.gather(calls_around(old.process.terminate, alone, 1), calls_around(int, either, 1))

    with running_server(bundles["bert"]) as old, running_server(bundles["bert"]) as new:
        alone, either = asyncio.run(load(old, new))
        assert (set(alone), set(either)) == ({"OK", "UNAVAILABLE"}, {"OK"})
        assert old.process.wait(30) == 0
