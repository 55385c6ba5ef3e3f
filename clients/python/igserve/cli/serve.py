"""`igserve serve`."""

import argparse
import asyncio
from contextlib import closing
from pathlib import Path

from igserve.cli.errors import CommandError, using_runtime
from igserve.cli.flags import count
from igserve.client import enums
from igserve.v1 import explainer_pb2 as pb


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundles", nargs="+", type=Path, metavar="BUNDLE", help="a model is named after its folder")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=50051, help="0 takes any free one (default: %(default)s)")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--backend", default="auto", choices=("auto", "onnx", "torchscript", "torch"))
    parser.add_argument("--precision", default="auto", choices=("auto", *enums.names(pb.Precision).values()))
    parser.add_argument("--pass-tokens", type=count, metavar="N", help="tokens in a pass (default: suits the device)")


def run(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.port <= 65535:
        raise CommandError(f"--port must be from 0 to 65535, and is {arguments.port}")
    with using_runtime("serve"):
        from igserve.runtime.grpc_server import serve_until_signalled
        from igserve.runtime.served import Settings
        from igserve.runtime.service import Service

        settings = Settings(arguments.device, arguments.backend, arguments.precision, arguments.pass_tokens)
        with closing(Service(arguments.bundles, settings)) as service:
            asyncio.run(serve_until_signalled(service, arguments.host, arguments.port))
    return 0
