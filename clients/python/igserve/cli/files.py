"""The files that a command reads and writes, with one line for each failure."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from igserve.cli.errors import CommandError


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
        return gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise CommandError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def check_output(flag: str, path: Path, inputs: Iterable[Path]) -> None:
    """Before any work is done."""
    if path.is_dir() or not path.parent.is_dir():
        raise CommandError(f"{flag} must name a file in a folder that exists, and is {path}")
    if path.exists() and any(os.path.exists(source) and path.samefile(source) for source in inputs):  # noqa: PTH110
        raise CommandError(f"{flag} would overwrite {path}, which is one of the inputs")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise CommandError(f"cannot write {path}: permission denied")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from error


def read_keys(path: Path) -> list[str]:
    lines = [line.strip() for line in read_bytes(path).decode("utf-8-sig", errors="replace").splitlines()]
    if not (keys := [line for line in lines if line and not line.startswith("#")]):
        raise CommandError(f"{path} has no key")
    return keys
