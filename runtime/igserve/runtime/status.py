"""The one table from error to gRPC status."""

import logging
import uuid

from grpc import StatusCode

from igserve.runtime.errors import DeadlineError, InvalidInputError, UnknownModelError, UnsupportedError

log = logging.getLogger(__name__)

_CODES: dict[type[Exception], StatusCode] = {
    InvalidInputError: StatusCode.INVALID_ARGUMENT,
    UnknownModelError: StatusCode.NOT_FOUND,
    UnsupportedError: StatusCode.FAILED_PRECONDITION,
    DeadlineError: StatusCode.DEADLINE_EXCEEDED,
}
_MAX_MESSAGE_LENGTH = 600  # messages quote the request and travel, escaped, in trailers that clients cap at 8 KB


def status_of(error: Exception) -> tuple[StatusCode, str]:
    if code := _CODES.get(type(error)):
        message = str(error)
        return code, message if len(message) <= _MAX_MESSAGE_LENGTH else f"{message[:_MAX_MESSAGE_LENGTH]}..."
    request_id = uuid.uuid4().hex[:12]
    log.error("request %s failed", request_id, exc_info=error)
    return StatusCode.INTERNAL, f"internal error; the server's log has the detail under request {request_id}"
