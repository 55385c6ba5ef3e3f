"""The one exception that the client raises."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc


class IgserveError(Exception):
    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def invalid(message: str) -> IgserveError:
    return IgserveError(grpc.StatusCode.INVALID_ARGUMENT, message)


def unreachable(address: str, cause: str) -> IgserveError:
    return IgserveError(grpc.StatusCode.UNAVAILABLE, f"no server answers at {address} ({cause})")


@contextmanager
def translated(address: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        details = error.details() or error.code().name
        if error.code() == grpc.StatusCode.UNAVAILABLE:
            raise unreachable(address, details.rpartition(": ")[2]) from error
        raise IgserveError(error.code(), details) from error
