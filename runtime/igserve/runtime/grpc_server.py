"""The service on grpc.aio."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import TypeVar

import grpc

from igserve.runtime import limits
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.service import Service
from igserve.runtime.status import status_of
from igserve.v1.explainer_pb2_grpc import add_ExplainerServiceServicer_to_server

log = logging.getLogger(__name__)

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server binds the same port, and takes half of the calls
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
]
_SHUTDOWN_SECONDS = 5


@asynccontextmanager
async def listening(service: Service, host: str, port: int) -> AsyncIterator[str]:
    """Gives the address. Port 0 takes any free one."""
    server = grpc.aio.server(options=_OPTIONS)
    servicer = SimpleNamespace(
        Predict=_unary(service.predict),
        Explain=_unary(service.explain),
        Inspect=_unary(service.inspect),
        ListModels=_unary(service.list_models),
    )
    add_ExplainerServiceServicer_to_server(servicer, server)
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    try:
        port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError as error:
        raise UnsupportedError(f"cannot listen on {host}:{port}: it is in use, or not this machine's") from error
    await server.start()
    try:
        yield f"{host}:{port}"
    finally:
        await server.stop(_SHUTDOWN_SECONDS)


async def serve_until_signalled(service: Service, host: str, port: int) -> None:
    stop = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with listening(service, host, port) as address:
        log.info("listening on %s", address)
        await stop.wait()


def _unary(
    method: Callable[[Request], Awaitable[Reply]],
) -> Callable[[Request, "grpc.aio.ServicerContext[Request, Reply]"], Awaitable[Reply]]:
    async def handle(request: Request, context: "grpc.aio.ServicerContext[Request, Reply]") -> Reply:
        try:
            return await method(request)
        except Exception as error:
            await context.abort(*status_of(error))

    return handle
