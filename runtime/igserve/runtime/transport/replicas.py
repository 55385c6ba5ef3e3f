"""The service as Ray Serve replicas, behind igserve's own front.

Ray Serve's gRPC proxy is not used: it listens on every interface, has no TLS, passes on no deadline, and reports a lost
replica as an internal error.
"""

import asyncio
import logging
import os
import sys
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve._private import replica as serve_replica
from ray.serve.exceptions import BackPressureError, RayServeException

from igserve.runtime.bundle.files import Bundle
from igserve.runtime.call import Call, Outcome
from igserve.runtime.errors import BrokenError, OverloadedError, UnavailableError, UnsupportedError
from igserve.runtime.logs import LogStyle
from igserve.runtime.process import tuned_for_serving
from igserve.runtime.settings import Settings

log = logging.getLogger(__name__)

_CALLS_AT_A_REPLICA = 4096  # above what its own admission lets in, so that it is what refuses; Ray's default is 5
_CALLS_WITHOUT_A_REPLICA = 256  # Ray's default has no bound
_RETRY_SECONDS = 0.2
_HEALTH_SECONDS = 1
_OPENS_A_PORT = "add_port_to_grpc_server"
_UNKNOWN_RAY = f"Ray {ray.__version__} opens its ports in a way that igserve cannot keep to loopback; install Ray 2.61"


@dataclass(frozen=True)
class Scaling:
    replicas: int
    max_replicas: int | None  # None: a fixed number
    calls_per_replica: int  # that autoscaling aims for
    is_private: bool  # the cluster is this machine alone
    drain_seconds: float  # for the calls of a replica that is being removed


class Replica:
    def __init__(self, bundles: Sequence[Bundle], settings: Settings, log_style: LogStyle, is_private: bool) -> None:
        from igserve.runtime.service import Service  # here, so that the front needs no Torch

        with redirect_stderr(sys.__stderr__):  # Serve has replaced the stream with its own logger
            log_style.apply()
        self._is_port_as_promised = not is_private
        if is_private:  # Serve has no setting for the port that each replica opens next, on every interface
            vars(serve_replica)[_OPENS_A_PORT] = self._open_port_on_loopback
        with tuned_for_serving():
            self._service = Service([each.folder for each in bundles], settings, [each.hash for each in bundles])

    def _open_port_on_loopback(self, server: Any, address: str) -> Any:
        self._is_port_as_promised = True
        return server.add_insecure_port("127.0.0.1:0")

    async def check_health(self) -> None:
        """Serve calls it before the replica gets any call, and replaces one that raises."""
        if not self._is_port_as_promised:
            raise UnsupportedError(_UNKNOWN_RAY)
        self._service.raise_if_broken()

    async def answer(
        self, rpc: str, request_id: str, seconds_left: float, data: bytes
    ) -> AsyncGenerator[bytes | Outcome]:
        call = Call(rpc, request_id, time.monotonic() + seconds_left)
        async with aclosing(self._service.answer(call, data)) as messages:
            async for message in messages:
                yield message
        yield call.outcome


class Replicas:
    """They are warm, and ready for calls, once this has been made."""

    def __init__(self, folders: Sequence[Path], settings: Settings, scaling: Scaling, log_style: LogStyle) -> None:
        if scaling.is_private and not hasattr(serve_replica, _OPENS_A_PORT):
            raise UnsupportedError(_UNKNOWN_RAY)
        self._bundles = [replace(bundle, folder=bundle.folder.absolute()) for bundle in map(Bundle.open, folders)]
        self._name = f"igserve-{os.getpid()}-{time.time_ns()}"  # so that an old and a new server can overlap
        try:
            deployment = serve.deployment(**_deployment_options(settings, scaling))(Replica)
            serve.start(proxy_location="Disabled")
            application = deployment.bind(self._bundles, settings, log_style, scaling.is_private)
            handle = serve.run(application, name=self._name, route_prefix=None)
        except BaseException as error:
            self.close()
            if isinstance(error, RuntimeError):
                raise UnsupportedError(f"the replicas did not start: {str(error).strip().splitlines()[-1]}") from error
            raise
        self._handle = handle.options(method_name="answer", stream=True)

    def close(self) -> None:
        serve.delete(self._name)

    async def health(self) -> AsyncGenerator[bool]:
        while True:
            yield await asyncio.to_thread(self._has_a_replica)
            await asyncio.sleep(_HEALTH_SECONDS)

    def _has_a_replica(self) -> bool:
        try:
            application = serve.status().applications.get(self._name)
        except (RayError, RayServeException):  # Serve's controller is restarting, and replicas go on without it
            return True
        if application is None:
            raise BrokenError("the replicas were removed from the cluster")
        if any("RUNNING" in deployment.replica_states for deployment in application.deployments.values()):
            return True
        if changed := [bundle.folder for bundle in self._bundles if not bundle.is_still_on_disk()]:
            raise BrokenError(f"no replica is left, and none can start, as {changed[0]} has changed")
        return False

    async def answer(self, call: Call, data: bytes) -> AsyncGenerator[bytes]:
        messages: Any = self._handle.remote(call.rpc, call.id, call.seconds_left, data)
        try:
            async for message in messages:
                if isinstance(message, Outcome):
                    call.outcome = message
                else:
                    yield message
        except BackPressureError as error:
            raise OverloadedError("the server is busy: no replica has room", _RETRY_SECONDS) from error
        except (RayError, RayServeException) as error:
            log.warning("a replica was lost: %s", type(error).__name__, extra={"fields": {"request_id": call.id}})
            raise UnavailableError("the replica that had this call was lost", _RETRY_SECONDS) from error
        except BaseException:
            messages.cancel()
            raise


def _deployment_options(settings: Settings, scaling: Scaling) -> dict[str, Any]:
    resources, most = ray.cluster_resources(), scaling.max_replicas or scaling.replicas
    gpus = int(settings.device != "cpu" and "GPU" in resources)
    node_cpus = [node["Resources"].get("CPU") for node in ray.nodes() if node["Alive"]]  # a head node may have none
    cpus = max(1, int(min([resources.get("CPU", 0) // most, *filter(None, node_cpus)])))
    unit = "GPU" if gpus else "CPU"
    if scaling.is_private and most > resources[unit]:
        raise UnsupportedError(f"each replica needs a {unit} of its own, and this machine has {resources[unit]:g}")
    options: dict[str, Any] = {
        "ray_actor_options": {"num_cpus": cpus, "num_gpus": gpus},  # Ray sets OMP_NUM_THREADS from the former
        "max_ongoing_requests": _CALLS_AT_A_REPLICA,
        "max_queued_requests": _CALLS_WITHOUT_A_REPLICA,
        "graceful_shutdown_timeout_s": scaling.drain_seconds,
        "health_check_period_s": _HEALTH_SECONDS,
        "logging_config": {"enable_access_log": False, "log_level": "WARNING"},
    }
    if scaling.max_replicas is None:
        return options | {"num_replicas": scaling.replicas}
    bounds = {"min_replicas": scaling.replicas, "max_replicas": scaling.max_replicas}
    return options | {"autoscaling_config": bounds | {"target_ongoing_requests": scaling.calls_per_replica}}
