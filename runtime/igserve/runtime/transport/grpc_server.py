"""The gRPC front, with health and reflection. It passes messages on as bytes, to a service or to its replicas."""

import asyncio
import logging
import math
import re
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from igserve.runtime.call import Call
from igserve.runtime.errors import OversizedError, UnavailableError, UnsupportedError
from igserve.runtime.limits import LIMITS
from igserve.runtime.status import OK, Status, status_of
from igserve.runtime.transport import telemetry
from igserve.runtime.transport.security import Security
from igserve.v1 import explainer_pb2 as pb

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[bytes, bytes]

_SERVICE = pb.DESCRIPTOR.services_by_name["ExplainerService"]
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server binds the same port, and takes half of the calls
    ("grpc.max_receive_message_length", LIMITS.request_bytes),
    # Pings keep a proxy from closing the connection of a long, silent call, and find a caller who has vanished.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),  # so that a ping every 10 s is never early
]
# Python can refuse only a few thousand calls a second, and a larger flood would wait in gRPC's queue, unseen by
# admission. So that queue is short, and gRPC itself cancels what does not fit.
_PENDING_LIMITS = "grpc.server.max_pending_requests", "grpc.server.max_pending_requests_hard_limit"
_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_BACKLOG_SECONDS = 0.5  # to refuse the calls that have arrived, which stopping would cancel without a word
_GOODBYE_SECONDS = 1  # for the last statuses to be sent
_RETRY_ELSEWHERE_SECONDS = 0.1


class Answerer(Protocol):
    def answer(self, call: Call, data: bytes) -> AsyncGenerator[bytes]: ...

    def health(self) -> AsyncGenerator[bool]:
        """Says now and then whether it can answer. It raises BrokenError when it never will again."""

    def close(self) -> None: ...


async def serve(
    answerer: Answerer,
    stop: asyncio.Event,
    host: str,
    port: int,
    security: Security,
    drain_seconds: float,
    on_ready: Callable[[str], None] = lambda address: None,
    pending_calls: int = 200,
) -> None:
    """Until `stop` is set, and a second time to end the draining. If the answerer breaks, its error is raised."""
    server = grpc.aio.server(options=[*_OPTIONS, *((name, pending_calls) for name in _PENDING_LIMITS)])
    front, health_service = _Front(answerer, security), health.aio.HealthServicer()
    front.add_to(server)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    await health_service.set(_SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([_SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    address = _bind(server, host, port, security.credentials())

    await server.start()
    log.info("listening on %s", address)
    on_ready(address)
    reporting = asyncio.create_task(_report_health(answerer, health_service))
    reporting.add_done_callback(lambda _: stop.set())
    await stop.wait()

    log.info("stopping: calls in flight have %g s, or until a second signal", drain_seconds)
    stop.clear()
    await health_service.enter_graceful_shutdown()
    front.is_stopping = True
    await asyncio.sleep(_BACKLOG_SECONDS)
    stopped = asyncio.create_task(server.stop(drain_seconds + 2 * _GOODBYE_SECONDS))  # sends clients elsewhere
    await front.drain(drain_seconds, stop)
    await asyncio.gather(stopped, server.stop(_GOODBYE_SECONDS))  # the shorter grace wins, and ends health watches
    if not reporting.cancel():
        reporting.result()


async def _report_health(answerer: Answerer, health_service: Any) -> None:
    statuses, was_serving = health_pb2.HealthCheckResponse, True
    async for is_serving in answerer.health():
        if is_serving != was_serving:
            for name in health.OVERALL_HEALTH, _SERVICE.full_name:
                await health_service.set(name, statuses.SERVING if is_serving else statuses.NOT_SERVING)
        was_serving = is_serving


def _bind(server: grpc.aio.Server, host: str, port: int, credentials: grpc.ServerCredentials | None) -> str:
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    address = f"{host}:{port}"
    try:
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError as error:
        raise UnsupportedError(f"cannot listen on {address}: it is in use, or not this machine's") from error
    return f"{host}:{port}"


class _Front:
    def __init__(self, answerer: Answerer, security: Security) -> None:
        self._answerer, self._security = answerer, security
        self._in_flight: set[asyncio.Timeout] = set()  # a call ends when its own is made to expire
        self.is_stopping = False
        telemetry.IN_FLIGHT.set_function(self._in_flight.__len__)

    def add_to(self, server: Any) -> None:
        """A request is read as a stream of one, which is the same on the wire, so that its key is checked first."""
        handlers: dict[str, Any] = {
            method.name: grpc.stream_stream_rpc_method_handler(partial(self._many_replies, method.name))
            if method.server_streaming
            else grpc.stream_unary_rpc_method_handler(partial(self._one_reply, method.name))
            for method in _SERVICE.methods
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)])
        server.add_registered_method_handlers(_SERVICE.full_name, handlers)  # gives each method a queue of its own

    async def drain(self, seconds: float, hurry: asyncio.Event) -> None:
        end = time.monotonic() + seconds
        while self._in_flight and time.monotonic() < end and not hurry.is_set():
            await asyncio.sleep(0.05)
        for cutoff in self._in_flight:
            cutoff.reschedule(0)

    async def _many_replies(self, rpc: str, _: object, context: "Context") -> None:
        await self._handle(rpc, context, context.write)

    async def _one_reply(self, rpc: str, _: object, context: "Context") -> bytes:
        replies: asyncio.Queue[bytes] = asyncio.Queue()
        await self._handle(rpc, context, replies.put)
        return replies.get_nowait()

    async def _handle(self, rpc: str, context: "Context", send: Callable[[bytes], Awaitable[None]]) -> None:
        started, seconds_left = time.monotonic(), context.time_remaining()
        metadata = {name: str(value) for name, value in context.invocation_metadata() or ()}
        request_id = given if _REQUEST_ID.fullmatch(given := metadata.get("x-request-id", "")) else secrets.token_hex(8)
        call = Call(rpc, request_id, math.inf if seconds_left is None else started + seconds_left)
        try:
            self._security.authenticate(metadata.get("authorization", ""))
            await self._answer(call, context, send)
        except (asyncio.CancelledError, grpc.aio.InternalError):  # the latter from a write to a caller who has gone
            code = grpc.StatusCode.CANCELLED if call.seconds_left > 0.01 else grpc.StatusCode.DEADLINE_EXCEEDED
            call.outcome.status = Status(code)
            raise asyncio.CancelledError from None
        except Exception as error:
            call.outcome.status = status_of(error, call.id)
        finally:
            telemetry.record(call, time.monotonic() - started)
        if (status := call.outcome.status) != OK:
            await context.abort(status.code, status.message, _trailers(call))
        context.set_trailing_metadata(_trailers(call))

    async def _answer(self, call: Call, context: "Context", send: Callable[[bytes], Awaitable[None]]) -> None:
        stopping = UnavailableError("the server is stopping", _RETRY_ELSEWHERE_SECONDS)
        if self.is_stopping:
            raise stopping
        self._in_flight.add(cutoff := asyncio.timeout(None))
        try:
            async with cutoff:
                if not isinstance(data := await context.read(), bytes):
                    raise OversizedError("the call has no request, or one over the limit (request_bytes)")
                async with aclosing(self._answerer.answer(call, data)) as messages:
                    async for message in messages:
                        await send(message)
        except TimeoutError:
            raise stopping from None
        finally:
            self._in_flight.remove(cutoff)


def _trailers(call: Call) -> tuple[tuple[str, str], ...]:
    stages = ", ".join(f"{stage};dur={1000 * seconds:.2f}" for stage, seconds in call.outcome.stage_seconds.items())
    trailers = {"x-request-id": call.id, "server-timing": stages}
    if (retry_seconds := call.outcome.status.retry_seconds) is not None:
        trailers["grpc-retry-pushback-ms"] = str(round(1000 * retry_seconds))
    return tuple(trailers.items())
