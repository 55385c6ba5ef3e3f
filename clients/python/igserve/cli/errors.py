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

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("igserve")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    except ModuleNotFoundError as error:
        raise CommandError(f"`igserve {command}` needs {error.name}: install igserve's cpu or gpu extra") from error
    except (RefusalError, OSError) as error:
        raise CommandError(str(error)) from error
    finally:
        log.removeHandler(handler)
