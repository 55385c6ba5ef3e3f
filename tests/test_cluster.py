"""`--ray-address`, against a running cluster that is as private as igserve's own."""

import json
import os
import shutil
import subprocess
import sys
import time
from unittest import mock

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.server import running_server
from igserve.client import Client, Text
from igserve.runtime.bundle.files import Bundle
from tests.examples import PAIR
from tests.test_faults import LOST_DEVICE

# It prints its address and settings, and then the deployments' settings for each line that it reads. Its workers start
# with the code that it is given.
CLUSTER = """
import json, os, sys
from igserve.runtime.transport.cluster import ray_cluster
with ray_cluster(None):
    import ray
    from ray.serve.context import _get_global_client
    print(json.dumps([ray.get_runtime_context().gcs_address, dict(os.environ)]), flush=True)
    for _ in sys.stdin:
        print(json.dumps(_get_global_client().get_serve_details()["applications"], default=str), flush=True)
"""
# On a cluster that is not its own, igserve leaves the replicas' ports to Ray, so the test keeps them on loopback.
IN_EACH_REPLICA = f"""
from igserve.runtime.transport import replicas
class Replica(replicas.Replica):
    def __init__(self, bundles, settings, log_style, is_private):
        exec({LOST_DEVICE!r}, {{}})
        super().__init__(bundles, settings, log_style, is_private=True)
replicas.Replica = Replica
"""


@pytest.fixture(scope="module")
def cluster():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as process:
        address, environment = json.loads(process.stdout.readline())
        with mock.patch.dict(os.environ, environment):
            yield address, process


def applications(cluster):
    print(file=cluster[1].stdin, flush=True)
    return json.loads(next(line for line in cluster[1].stdout if line.startswith("{")))


def replicas_of(cluster):
    processes = psutil.Process(cluster[1].pid).children(recursive=True)
    return [p for p in processes if p.status() != psutil.STATUS_ZOMBIE and "ServeReplica" in " ".join(p.cmdline())]


def test_a_broken_replica_is_replaced_and_only_by_one_of_the_same_bundle(cluster, bundles, client, tmp_path):
    live = shutil.copytree(bundles["bert"], tmp_path / "bert")
    flags = "--ray-address", cluster[0], "--device", "cpu", "--drain-seconds", 3
    with (
        running_server(live, *flags, first=IN_EACH_REPLICA) as server,
        Client(server.address) as own,
        Client(server.address, retry_seconds=0) as impatient,
        grpc.insecure_channel(server.address) as channel,
    ):
        assert own.predict(PAIR).logits == pytest.approx(client.predict(PAIR, model="bert").logits, abs=1e-5)
        (application,) = applications(cluster).values()
        assert application["deployments"]["Replica"]["deployment_config"]["graceful_shutdown_timeout_s"] == 3

        (first,) = replicas_of(cluster)
        with pytest.raises(Exception, match="device has failed"):
            impatient.predict(Text("dog " * 40))
        assert own.predict(PAIR, timeout=90).origin.bundle_hash == Bundle.open(live).hash
        first.wait(30)

        health = health_pb2_grpc.HealthStub(channel)
        while health.Check(health_pb2.HealthCheckRequest()).status != health_pb2.HealthCheckResponse.SERVING:
            time.sleep(0.1)
        shutil.copytree(bundles["roberta"], live, dirs_exist_ok=True)
        replicas_of(cluster)[0].kill()
        assert server.process.wait(90) == 1
        assert "has changed" in server.log.read_text()
    assert applications(cluster) == {}
