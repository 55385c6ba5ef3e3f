"""Commands for the user to copy, which run as they are printed."""

import argparse
import os
import shlex
import shutil
import sys
from pathlib import Path

from igserve.client.connection import DEFAULT_ADDRESS


def command(*arguments: object) -> str:
    """Under `make`, or from an environment that is not active, a plain `igserve` would not be found."""
    own = Path(sys.executable).with_name("igserve")
    program = (
        ["igserve"] if shutil.which("igserve") else [own] if own.exists() else [sys.executable, "-m", "igserve.cli"]
    )
    return shlex.join(map(str, [*program, *arguments]))


def path(file: Path) -> str:
    """One that cannot be taken for a flag."""
    return os.path.join(os.curdir, file) if str(file).startswith("-") else str(file)  # noqa: PTH118


def same_server(arguments: argparse.Namespace) -> list[object]:
    """The flags that reach this run's server again, and read inputs as it did."""
    a = arguments
    values = {name: getattr(a, name) for name in ("key_file", "ca", "client_cert", "client_key", "max_windows")}
    values = {"server": a.server if a.server != os.environ.get("IGSERVE_SERVER", DEFAULT_ADDRESS) else None} | values
    flags = [part for name, value in values.items() if value for part in (f"--{name.replace('_', '-')}", value)]
    return flags + ([] if a.tls is None else ["--tls" if a.tls else "--no-tls"])
