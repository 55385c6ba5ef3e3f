"""The files that a command reads and writes, with one line for each failure."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from igserve.cli.errors import CommandError


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise CommandError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_bytes(path: Path) -> bytes:
    with reading(path):
        return gzip.decompress(path.read_bytes()) if is_gzipped(path) else path.read_bytes()


def check_output(flag: str, path: Path, inputs: Iterable[Path]) -> None:
    """Before any work is done."""
    if path.is_dir() or not path.parent.is_dir():
        raise CommandError(f"{flag} must name a file in a folder that exists, and is {path}")
    if path.exists() and any(os.path.exists(source) and path.samefile(source) for source in inputs):  # noqa: PTH110
        raise CommandError(f"{flag} would overwrite {path}, which is one of the inputs")
    is_stream = path.exists() and not path.is_file()
    if (path.exists() and not os.access(path, os.W_OK)) or not (is_stream or os.access(path.resolve().parent, os.W_OK)):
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
