"""The service on grpc.aio."""

import asyncio
import logging
import math
import signal
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Any

import grpc

from igserve.runtime import limits
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.service import Service
from igserve.runtime.status import status_of
from igserve.v1 import explainer_pb2 as pb
from igserve.v1.explainer_pb2_grpc import add_ExplainerServiceServicer_to_server

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[Any, Any]

_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server binds the same port, and takes half of the calls
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
]
_SHUTDOWN_SECONDS = 5


@asynccontextmanager
async def listening(service: Service, host: str, port: int) -> AsyncIterator[str]:
    """Gives the address. Port 0 takes any free one."""
    server = grpc.aio.server(options=_OPTIONS)
    add_ExplainerServiceServicer_to_server(_Servicer(service), server)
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


class _Servicer:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def Predict(self, request: pb.PredictRequest, context: "Context") -> pb.PredictResponse:
        async with _errors_as_statuses(context):
            return await self._service.predict(request)

    async def Explain(self, request: pb.ExplainRequest, context: "Context") -> pb.ExplainResponse:
        async with _errors_as_statuses(context):
            return await self._service.explain(request, _deadline(context))

    async def ExplainStream(self, request: pb.ExplainStreamRequest, context: "Context") -> None:
        await _write_all(self._service.explain_stream(request, _deadline(context)), context)

    async def Attend(self, request: pb.AttendRequest, context: "Context") -> None:
        await _write_all(self._service.attend(request), context)

    async def Embed(self, request: pb.EmbedRequest, context: "Context") -> None:
        await _write_all(self._service.embed(request), context)

    async def Inspect(self, request: pb.InspectRequest, context: "Context") -> pb.InspectResponse:
        async with _errors_as_statuses(context):
            return await self._service.inspect(request)

    async def ListModels(self, request: pb.ListModelsRequest, context: "Context") -> pb.ListModelsResponse:
        async with _errors_as_statuses(context):
            return await self._service.list_models(request)


async def _write_all(messages: AsyncGenerator[Any], context: "Context") -> None:
    async with _errors_as_statuses(context), aclosing(messages):
        async for message in messages:
            await context.write(message)


def _deadline(context: "Context") -> float:
    seconds = context.time_remaining()
    return math.inf if seconds is None else time.monotonic() + seconds


@asynccontextmanager
async def _errors_as_statuses(context: "Context") -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        await context.abort(*status_of(error))
