"""Failures of a command, and the exit status of each."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from grpc import StatusCode

from igserve.client import IgserveError

FAILED = 1
BAD_INPUT = 2
NO_SERVER = 3

_EXIT_STATUS = {
    StatusCode.INVALID_ARGUMENT: BAD_INPUT,
    StatusCode.NOT_FOUND: BAD_INPUT,
    StatusCode.FAILED_PRECONDITION: BAD_INPUT,
    StatusCode.UNAUTHENTICATED: BAD_INPUT,
    StatusCode.UNAVAILABLE: NO_SERVER,
}


class CommandError(Exception):
    """Something is wrong with the arguments, or with a file that they name."""


def exit_status(error: Exception) -> int:
    return _EXIT_STATUS.get(error.code, FAILED) if isinstance(error, IgserveError) else BAD_INPUT


@contextmanager
def using_runtime(command: str) -> Iterator[None]:
    """For the commands that run the model here: logs their progress, and turns their refusals into one line."""
    from igserve.runtime.errors import RefusalError
    from igserve.runtime.logs import LogStyle

    LogStyle().apply()
    try:
        yield
    except ModuleNotFoundError as error:
        extra = "ray" if error.name == "ray" else "cpu or gpu"
        raise CommandError(f"`igserve {command}` needs {error.name}: install igserve's {extra} extra") from error
    except (RefusalError, OSError) as error:
        raise CommandError(str(error)) from error
    finally:
        logging.getLogger("igserve").handlers.clear()
