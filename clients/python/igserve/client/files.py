"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Gives a new file beside `path`, which takes its place if the block succeeds."""
    is_stream = Path(path).exists() and not Path(path).is_file()  # such as /dev/stdout, which must stay what it is
    target = Path(path) if is_stream else Path(path).resolve()
    new = target if is_stream else target.with_name(f".igserve-{secrets.token_hex(4)}")
    try:
        with new.open("w", encoding="utf-8", errors="replace", newline="") as file:
            if not is_stream and target.exists():
                shutil.copymode(target, new)
            yield file
        if not is_stream:
            new.replace(target)
    finally:
        if not is_stream:
            new.unlink(missing_ok=True)
