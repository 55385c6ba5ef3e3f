"""`igserve serve`."""

import argparse
import logging
import os
import sys
from contextlib import ExitStack, closing
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from igserve.cli.errors import FAILED, CommandError, using_runtime
from igserve.cli.files import read_keys
from igserve.cli.flags import count, from_zero, port, positive
from igserve.cli.parser import Parser
from igserve.client import enums
from igserve.v1 import explainer_pb2 as pb

if TYPE_CHECKING:
    from igserve.runtime.logs import LogStyle
    from igserve.runtime.transport.grpc_server import Answerer
    from igserve.runtime.transport.security import Security


def add_arguments(parser: Parser) -> None:
    bundles = [Path(name) for name in os.environ.get("IGSERVE_BUNDLES", "").split(os.pathsep) if name]
    parser.add_argument(
        "bundles",
        nargs="*",
        type=Path,
        default=bundles,
        metavar="BUNDLE",
        help="named after its folder [IGSERVE_BUNDLES]",
    )
    add = parser.add_setting
    add("--host", "default: %(default)s", default="127.0.0.1")
    add("--port", "0 takes any free one (default: %(default)s)", type=port, default=50051)
    add("--device", "auto, cpu, cuda or cuda:N", default="auto")
    add("--backend", "what predicts", default="auto", choices=("auto", "onnx", "torchscript", "torch"))
    add("--precision", "of gradients", default="auto", choices=("auto", *enums.names(pb.Precision).values()))
    add("--predict-precision", "half is faster", default="float32", choices=("float32", "bfloat16", "float16"))
    add("--pass-tokens", "tokens in a pass (default: suits the device)", type=count, metavar="N")
    add(
        "--pass-gigabytes",
        "for one row of over 512 tokens (default: 60%% of the free memory)",
        type=positive,
        metavar="GB",
    )
    add("--cuda-graphs", "on a GPU, replay passes of packed rows from CUDA graphs", action="store_true")
    add("--lazy-gradients", "save memory until the first Explain, which is then slower", action="store_true")
    add(
        "--queue-seconds",
        "refuse calls that would wait much longer (default: 10)",
        type=from_zero,
        default=10,
        metavar="S",
    )
    add("--pending-calls", "of one kind, that may wait to be read (default: 200)", type=count, default=200, metavar="N")
    add("--drain-seconds", "for calls in flight, after SIGTERM (default: 20)", type=from_zero, default=20, metavar="S")
    add("--metrics-port", "serve Prometheus metrics (default: off)", type=port, metavar="PORT")
    add("--metrics-host", "default: %(default)s", default="127.0.0.1", metavar="HOST")
    add("--log-format", "default: text on a terminal, and otherwise json", choices=("text", "json"))
    add("--log-level", "warning leaves out the line for each call", choices=("info", "warning"), default="info")
    add("--keys-file", "bearer keys, one on each line; or set IGSERVE_KEYS to KEY,KEY", type=Path, metavar="FILE")
    add("--tls-cert", "the server's certificate chain", type=Path, metavar="PEM")
    add("--tls-key", "its private key", type=Path, metavar="PEM")
    add("--tls-client-ca", "let in only clients with a certificate from this authority", type=Path, metavar="PEM")
    add("--allow-unauthenticated", "listen beyond loopback with no key or client certificate", action="store_true")
    add("--replicas", "run the models as this many Ray Serve replicas", type=count, metavar="N")
    add("--max-replicas", "let load raise their number up to this", type=count, metavar="N")
    add("--calls-per-replica", "that autoscaling aims for (default: %(default)s)", type=count, default=4, metavar="N")
    add("--ray-address", "of a running cluster (default: start one here)", metavar="HOST:PORT")


def run(arguments: argparse.Namespace) -> int:
    a = arguments
    if not a.bundles:
        raise CommandError("name a bundle to serve; `igserve export` makes them")
    as_json = a.log_format == "json" if a.log_format else not sys.stderr.isatty()
    with using_runtime("serve"), ExitStack() as stack:
        import uvloop

        from igserve.runtime.errors import BrokenError
        from igserve.runtime.logs import LogStyle
        from igserve.runtime.transport.security import Security
        from igserve.runtime.transport.telemetry import serving_metrics

        (log_style := LogStyle(as_json, a.log_level)).apply()
        security = Security(_keys(a.keys_file), a.tls_cert, a.tls_key, a.tls_client_ca, a.allow_unauthenticated)
        security.check(a.host, None if a.metrics_port is None else a.metrics_host)
        if a.metrics_port is not None:
            stack.enter_context(serving_metrics(a.metrics_host, a.metrics_port))
        answerer = stack.enter_context(closing(_start(a, log_style, stack)))
        try:
            uvloop.run(_serve(answerer, security, a))
        except BrokenError as error:
            logging.getLogger("igserve").critical("stopped: %s", error)
            return FAILED
    return 0


async def _serve(answerer: "Answerer", security: "Security", a: argparse.Namespace) -> None:
    from igserve.runtime.process import stop_signals
    from igserve.runtime.transport.grpc_server import serve

    await serve(answerer, stop_signals(), a.host, a.port, security, a.drain_seconds, pending_calls=a.pending_calls)


def _start(a: argparse.Namespace, log_style: "LogStyle", stack: ExitStack) -> "Answerer":
    from igserve.runtime.settings import Settings

    settings = Settings(**{field.name: getattr(a, field.name) for field in fields(Settings)})
    if not (a.replicas or a.max_replicas or a.ray_address):
        from igserve.runtime.process import tuned_for_serving
        from igserve.runtime.service import Service

        with tuned_for_serving():
            return Service(a.bundles, settings)
    if a.max_replicas and a.max_replicas < (a.replicas or 1):
        raise CommandError("--max-replicas is less than --replicas")
    from igserve.runtime.transport.cluster import ray_cluster

    stack.enter_context(ray_cluster(a.ray_address))
    from igserve.runtime.transport.replicas import Replicas, Scaling

    scaling = Scaling(a.replicas or 1, a.max_replicas, a.calls_per_replica, not a.ray_address, a.drain_seconds)
    return Replicas(a.bundles, settings, scaling, log_style)


def _keys(file: Path | None) -> list[str] | None:
    """A variable that is set and empty gives no keys, which is refused: it must not mean an open server."""
    listed = os.environ.get("IGSERVE_KEYS")
    if file is None and listed is None:
        return None
    return (read_keys(file) if file else []) + (listed or "").replace(",", " ").split()
