"""The one exception that the client raises."""

from typing import Any, cast

import grpc

_UNREAD_RETRY_SECONDS = 0.5


class IgserveError(Exception):
    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.request_id: str | None = None  # as in the server's log
        self.retry_seconds: float | None = None  # the server's hint, if the call is worth trying again

    def __str__(self) -> str:
        return self.message


def invalid(message: str) -> IgserveError:
    return IgserveError(grpc.StatusCode.INVALID_ARGUMENT, message)


def unreachable(address: str, cause: str) -> IgserveError:
    return IgserveError(grpc.StatusCode.UNAVAILABLE, f"no server answers at {address} ({cause})")


def from_rpc_error(error: grpc.RpcError, address: str, is_stopping: bool) -> IgserveError:
    """gRPC itself cancels a call that the server has no time to read, and one that arrives just as its port closes."""
    trailers: dict[str, Any] = {name: value for name, value in cast(Any, error.trailing_metadata()) or ()}  # noqa: C416
    code, details = error.code(), error.details() or error.code().name
    if code == grpc.StatusCode.CANCELLED and details == "CANCELLED" and not (is_stopping or trailers):
        busy = IgserveError(grpc.StatusCode.RESOURCE_EXHAUSTED, "the server is busy: too many calls wait to be read")
        busy.retry_seconds = _UNREAD_RETRY_SECONDS
        return busy
    translated = IgserveError(code, details)
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED) and "x-request-id" not in trailers:
        translated = unreachable(address, details.rpartition(": ")[2])
    translated.request_id = trailers.get("x-request-id")
    if (hint := trailers.get("grpc-retry-pushback-ms", "")).isdecimal():
        translated.retry_seconds = int(hint) / 1000
    return translated
