"""Optimum as a peer, in a process and an environment of its own. Tests use it too."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_PYTHON = Path(__file__).parents[1] / ".venv/optimum/bin/python"


@contextmanager
def running_optimum() -> Iterator[Callable[..., Any]]:
    """Gives a way to call `optimum_worker`'s functions by name."""
    command, pipe = [_PYTHON, "-P", Path(__file__).with_name("optimum_worker.py")], subprocess.PIPE
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log) as worker:

        def call(*arguments: object) -> Any:
            worker.stdin.write(json.dumps(arguments, default=str).encode() + b"\n")
            worker.stdin.flush()
            if not (answer := worker.stdout.readline()):
                log.seek(0)
                raise RuntimeError(f"Optimum failed:\n{log.read()}")
            return json.loads(answer)

        yield call
