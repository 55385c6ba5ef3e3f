"""CSV and its relatives: the header, the separator, and whether quote marks are text."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from igserve.cli import columns
from igserve.cli.errors import CommandError
from igserve.cli.terminal import complain
from igserve.cli.text_file import TextFile

_SEPARATORS = ",;\t|"
_LINES_SEARCHED_FOR_HEADER = 20
_COLA_ROW = re.compile(r"[\w-]+\t[01]\t[*?]*\t[^\t]+")  # of GLUE's CoLA, which has no header
_COLA_NAMES = ["source", "label", "mark", "sentence"]


class _Header(NamedTuple):
    line: int  # from 1; 0 if the file has none
    separator: str
    names: list[str]


class Table:
    def __init__(self, file: TextFile, chosen: columns.Chosen, quotes: str | None) -> None:
        csv.field_size_limit(min(sys.maxsize, 2**31 - 1))  # a cell may hold a page
        self._file = file
        self._header_line, self.separator, self.names = _find_header(file, chosen)
        if quotes is None and self.separator == "\t" and self._has_plain_quotes():
            complain(f"{file.path}: quote marks are read as text; if they enclose cells, use --quotes cells")
            quotes = "text"
        self._quote = None if quotes == "text" else '"'

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's first line and its cells. Empty rows are passed over."""
        reader = _reader(self._body(), self.separator, self._quote)
        line = self._header_line + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self._header_line + 1 + reader.line_num
        except csv.Error as error:
            raise CommandError(f"{self._file.path}:{line}: bad quoting: {error}") from error

    def _body(self) -> Iterator[str]:
        return islice(self._file.lines(), self._header_line, None)

    def _has_plain_quotes(self) -> bool:
        """Spreadsheets quote the cells of a tab-separated file, and double the marks inside. Corpora do neither, and to
        take their marks for quoting fails, or swallows a row or a cell."""
        width, lines = len(self.names), list[str]()  # of the row that is being read
        swallows = doubles = False

        def watched() -> Iterator[str]:
            for line in self._body():
                lines.append(line)
                yield line

        try:
            for cells in _reader(watched(), "\t", '"'):
                if '"' in (source := "".join(lines)):
                    hides_tab = source.count("\t") >= len(cells)
                    swallows |= (hides_tab or width == 1) if lines[1:] else (hides_tab and len(cells) < width)
                    doubles |= any('"' in cell and '"{}"'.format(cell.replace('"', '""')) in source for cell in cells)
                lines.clear()
        except csv.Error:
            return True
        return swallows and not doubles


def _reader(lines: Iterable[str], separator: str, quote: str | None) -> Any:
    return csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True)


def _find_header(file: TextFile, chosen: columns.Chosen) -> _Header:
    """The line and separator that give the most known names, as a title above the header may hold one too."""
    lines = list(islice(file.lines(), _LINES_SEARCHED_FOR_HEADER))
    if lines and all(_COLA_ROW.fullmatch(line) for line in lines if line.strip()) and lines[0].strip():
        return _Header(0, "\t", _COLA_NAMES)
    separators = sorted(_SEPARATORS, key=lambda separator: (separator == "\t") != (".tsv" in file.path.name.lower()))
    readings = [
        _Header(number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines, 1)
        for separator in separators
        if line.strip()
    ]
    if not readings:
        raise CommandError(f"{file.path} has no rows")
    best = max(readings, key=lambda reading: columns.header_score(reading.names, chosen))
    first_wide = next((reading for reading in readings if sum(map(bool, reading.names)) > 1), readings[0])
    score = columns.header_score(best.names, chosen)
    # A lone known name, under a line of the same shape, is a cell that happens to say "text".
    is_a_row = score == 1 and first_wide.separator == best.separator and len(first_wide.names) == len(best.names) > 1
    return first_wide if not score or (is_a_row and first_wide.line < best.line) else best
