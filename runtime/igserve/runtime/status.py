"""The one table from error to gRPC status."""

import logging
from typing import NamedTuple

from grpc import StatusCode

from igserve.runtime import errors
from igserve.runtime.logs import stacks_of

log = logging.getLogger(__name__)

_CODES: dict[type[Exception], StatusCode] = {
    errors.InvalidInputError: StatusCode.INVALID_ARGUMENT,
    errors.UnknownModelError: StatusCode.NOT_FOUND,
    errors.UnsupportedError: StatusCode.FAILED_PRECONDITION,
    errors.DeadlineError: StatusCode.DEADLINE_EXCEEDED,
    errors.UnauthenticatedError: StatusCode.UNAUTHENTICATED,
    errors.OversizedError: StatusCode.RESOURCE_EXHAUSTED,
    errors.OverloadedError: StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.BrokenError: StatusCode.UNAVAILABLE,
}
_MAX_MESSAGE_LENGTH = 600  # messages quote the request and travel, escaped, in trailers that clients cap at 8 KB


class Status(NamedTuple):
    code: StatusCode
    message: str = ""
    retry_seconds: float | None = None


OK = Status(StatusCode.OK)


def status_of(error: Exception, request_id: str) -> Status:
    if code := _CODES.get(type(error)):
        message = str(error)
        message = message if len(message) <= _MAX_MESSAGE_LENGTH else f"{message[:_MAX_MESSAGE_LENGTH]}..."
        return Status(code, message, error.retry_seconds if isinstance(error, errors.TransientError) else None)
    detail = {"request_id": request_id, "traceback": stacks_of(error)}
    log.error("a call failed with %s", type(error).__name__, extra={"fields": detail})
    return Status(StatusCode.INTERNAL, f"internal error; the server's log has the detail under request {request_id}")
