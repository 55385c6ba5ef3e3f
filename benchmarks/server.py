"""A real `igserve serve` process on a free loopback port. Tests use it too."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_START_SECONDS = 120


@dataclass
class Server:
    address: str
    process: subprocess.Popen[bytes]
    log: Path
    start_seconds: float

    def peak_gigabytes(self) -> float:
        """Resident memory, mapped weights included. Linux only."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e9


@contextmanager
def running_server(*arguments: str | Path, first: str = "") -> Iterator[Server]:
    """`first` is Python code for the process to run before it serves."""
    program = "-c", f"{first}\nimport sys; from igserve.cli.main import main; sys.exit(main())"
    command = [sys.executable, *program, "serve", "--port", "0", *map(str, arguments)]
    with tempfile.NamedTemporaryFile() as file, subprocess.Popen(command, stderr=file) as process:
        try:
            log, started = Path(file.name), time.monotonic()
            while not (ready := re.search(r'listening on ([^\s"]+)"', log.read_text())):
                if process.poll() is not None or time.monotonic() > started + _START_SECONDS:
                    raise RuntimeError(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield Server(ready[1], process, log, time.monotonic() - started)
        finally:
            process.terminate()
