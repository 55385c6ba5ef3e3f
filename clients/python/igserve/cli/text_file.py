"""A file of any size as lines of text, as often as they are asked for."""

import codecs
import gzip
import io
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from igserve.cli.errors import CommandError
from igserve.cli.files import is_gzipped, reading
from igserve.cli.terminal import complain

UNDECODABLE = "\udcff"  # stands for bad bytes, so that only their own row fails

_LINES_SAMPLED = 2000
_CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b-\x1f]")

codecs.register_error(__name__, lambda error: (UNDECODABLE, error.end))


class TextFile:
    """It is read as Unicode, unless `allow_code_pages` finds otherwise."""

    def __init__(self, path: Path) -> None:
        self.path = self._source = path
        if not path.is_file() or path.parent == Path("/dev"):  # a pipe can be read only once
            self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
            with reading(path), path.open("rb") as pipe:
                shutil.copyfileobj(pipe, self._copy)
                self._copy.flush()
            self._source = Path(self._copy.name)
        with self._open("rb") as file:
            self.encoding: str = json.detect_encoding(file.read(4))

    def lines(self) -> Iterator[str]:
        """With their ends as they are."""
        with self._open("rt", encoding=self.encoding, errors=__name__, newline="") as file:
            yield from file

    def allow_code_pages(self, charset: str | None) -> None:
        """For tables, which spreadsheets save in one. A byte-order mark comes before `charset`."""
        if self.encoding != "utf-8":
            return
        if charset:
            from w3lib.encoding import resolve_encoding

            self.encoding = resolve_encoding(charset) or charset  # as for pages, Latin-1 means its superset
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except (LookupError, ValueError) as error:
                raise CommandError(f"unknown charset {charset!r}") from error
            return
        with self._open("rt", encoding="utf-8", errors="surrogateescape", newline="") as file:
            sample = list(islice(file, _LINES_SAMPLED))  # even in ASCII, they show the language
            sample += islice((line for line in file if not line.isascii()), _LINES_SAMPLED)
        is_invalid = [bool(re.search("[\udc80-\udcff]", line)) for line in sample if not line.isascii()]
        if 2 * sum(is_invalid) > len(is_invalid):  # or they are stray bytes in UTF-8
            self.encoding = self._code_page_of("".join(sample))
            complain(f"{self.path} is not UTF-8, and is read as {self.encoding}; if that is wrong, use --charset")

    def _code_page_of(self, sample: str) -> str:
        import chardet

        data = _CONTROL_CHARACTERS.sub(" ", sample).encode(errors="surrogateescape")
        era = chardet.EncodingEra.MODERN_WEB  # the code pages that spreadsheets save in
        found = chardet.detect(data, encoding_era=era, prefer_superset=True, max_bytes=len(data) + 1)["encoding"]
        if not found or "\0" in sample[:100]:
            raise CommandError(f"{self.path} is not text; save it as JSON Lines or CSV")
        return found

    @contextmanager
    def _open(self, mode: str, **settings: Any) -> Iterator[IO[Any]]:
        opener: Any = gzip.open if is_gzipped(self.path) else open
        with reading(self.path), opener(self._source, mode, **settings) as file:
            yield file
