"""A bundle is written beside its place and renamed in, so that it is whole or absent."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from igserve.export.errors import ExportError
from igserve.runtime.bundle.files import FILES, MANIFEST, SERVED_FILES

# The writers of Torch, safetensors and tokenizers have no common type of error.
_WRITE_FAILED = re.compile("No space left|quota exceeded|File too large|write failed|unexpected pos|iostream error")


@contextmanager
def naming_write_failures(folder: Path, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, ExportError) or not _WRITE_FAILED.search(str(error)):
            raise
        raise ExportError(f"cannot write to {folder}: there is no space left{advice}") from error


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Gives an empty folder, which replaces `out` if the block succeeds."""
    out = out.resolve()
    _check_replaceable(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        for file in new.iterdir():  # some writers make private files, which a server's own user could not read
            file.chmod(new.stat().st_mode & 0o666)
        _check_replaceable(out)
        try:
            if out.exists():
                out.rename(old)
            new.rename(out)
        finally:
            if old.exists() and not out.exists():
                old.rename(out)


def _check_replaceable(out: Path) -> None:
    """Only an empty folder or an earlier bundle is ever replaced."""
    if out.is_file():
        raise ExportError(f"{out} is a file; --out names a folder")
    names = {path.name for path in out.iterdir()} if out.exists() else set()
    manifest = (out / MANIFEST).read_bytes() if MANIFEST in names else None  # searched as text, as it may be damaged
    own = () if manifest is None else (MANIFEST, *SERVED_FILES, *(n for n in FILES if f'"{n}"'.encode() in manifest))
    if foreign := names.difference(own):
        raise ExportError(f"{out} holds files that are not a bundle's, such as {min(foreign)}; choose another --out")
