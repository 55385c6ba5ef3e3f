"""JSON Lines, tables and CoNLL files, as a stream of rows whose cells are named by their roles."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from igserve.cli import columns, conll
from igserve.cli.errors import CommandError
from igserve.cli.tables import Table
from igserve.cli.text_file import UNDECODABLE, TextFile

_ROWS_SAMPLED = 1000


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    problem: str | None = None


class Format(NamedTuple):
    """What the flags say of a file."""

    charset: str | None
    columns: columns.Chosen
    quotes: str | None


class Rows(Protocol):
    names: list[str]  # of the columns
    places: dict[str, int]  # of each role, among them

    def __iter__(self) -> Iterator[Row]:
        """Reads the file again."""


def open_rows(file: TextFile, given: Format) -> Rows:
    path = file.path
    start = next(filter(None, map(str.strip, file.lines())), "")
    if start == "[" or start.startswith("[{"):
        raise CommandError(f"{path} is a JSON array; save it as JSON Lines, with an object on each line")
    is_json = ".jsonl" in path.name.lower() or start.startswith("{")
    if not is_json:
        file.allow_code_pages(given.charset)
    rows: Rows
    if is_json:
        rows = _JsonRows(file, given)
    elif layout := conll.layout_of(file, given.columns):
        rows = _ConllRows(file, given, layout)
    else:
        rows = _TableRows(file, given)
    if not any(rows):
        raise CommandError(f"{path} has no rows")
    return rows


class _TableRows:
    def __init__(self, file: TextFile, given: Format) -> None:
        self._table, self._encoding = Table(file, given.columns, given.quotes), file.encoding
        self.names = self._table.names
        self.places = _assign(file.path, self.names, given.columns)

    def __iter__(self) -> Iterator[Row]:
        width, separator = len(self.names), self._table.separator
        for line, cells in self._table:
            if any(map(str.strip, cells[width:])):
                yield Row(line, {}, f"it has more cells than the header; quote cells that hold {separator!r}")
            else:
                cells += [""] * (width - len(cells))
                yield _decoded_row(line, {role: cells[at].strip() for role, at in self.places.items()}, self._encoding)


class _ConllRows:
    def __init__(self, file: TextFile, given: Format, layout: conll.Layout) -> None:
        self._file, self._layout, self.names = file, layout, layout.names
        chosen = {"tokens": self.names[layout.tokens], "label": self.names[layout.tags], **given.columns}
        places = _assign(file.path, self.names, chosen)
        self.places = {role: at for role, at in places.items() if role in ("tokens", "label")}

    def __iter__(self) -> Iterator[Row]:
        width = len(self.names)
        for first, lines in conll.sentences(self._file, self._layout):
            if odd := [number for number, cells in enumerate(lines, first) if len(cells) != width]:
                yield Row(first, {}, f"line {odd[0]} does not have the {width} columns of the others")
            else:
                lists = {role: [cells[at] for cells in lines] for role, at in self.places.items()}
                cells = {role: json.dumps(own, ensure_ascii=False) for role, own in lists.items()}
                yield _decoded_row(first, cells, self._file.encoding)


class _Object(dict[str, Any]):
    """A JSON object that remembers a key which it has twice."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.names = tuple([name for name, _ in pairs])


class _JsonRows:
    """Each row's keys are its columns. The first rows say whether the file is one of pairs."""

    def __init__(self, file: TextFile, given: Format) -> None:
        self._file, chosen = file, given.columns
        self._decode = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_Object).decode
        self._places_of = lru_cache(partial(columns.assign, chosen=chosen))
        sampled = {
            record.names: None for _, record in islice(self._records(), _ROWS_SAMPLED) if isinstance(record, _Object)
        }
        if not sampled:
            raise CommandError(f"{file.path} has no rows: JSON Lines has a whole object on each line")
        fullest = max(sampled, key=lambda names: (self._roles_in(names), len(names)))
        self.names, self.places = list(fullest), _assign(file.path, list(fullest), chosen)

    def __iter__(self) -> Iterator[Row]:
        for line, record in self._records():
            try:
                yield _decoded_row(line, self._cells(record), self._file.encoding)
            except CommandError as error:
                yield Row(line, {}, str(error))

    def _records(self) -> Iterator[tuple[int, _Object | str]]:
        """Each line's object, or what is wrong with it."""
        for number, line in enumerate(self._file.lines(), 1):
            if line.strip():
                try:
                    record = self._decode(line)
                except json.JSONDecodeError as error:
                    yield number, f"not JSON: {error.msg}"
                else:
                    yield number, record if isinstance(record, _Object) else "not a JSON object"

    def _roles_in(self, names: tuple[str, ...]) -> tuple[bool, int]:
        try:
            places = self._places_of(names)
        except CommandError:
            return False, 0
        return "pair" in places, len(places)

    def _cells(self, record: _Object | str) -> dict[str, str]:
        if isinstance(record, str):
            raise CommandError(record)
        places = self._places_of(record.names)
        cells = {role: value for role, at in places.items() if (value := record[record.names[at]]) is not None}
        if "text" in cells and "pair" not in cells and ("pair" in places or "pair" in self.places):
            raise columns.refusal("the pair's second text is missing", record.names)
        if odd := [role for role, value in cells.items() if not (isinstance(value, str) or _takes_any_value(role))]:
            raise CommandError(f"its {odd[0]} is not text")
        return {role: value if isinstance(value, str) else json.dumps(value) for role, value in cells.items()}


def _takes_any_value(role: str) -> bool:
    return role in ("id", "label", "tokens") or role.startswith(columns.HAS_LABEL)


def _assign(path: Path, names: list[str], chosen: columns.Chosen) -> dict[str, int]:
    try:
        return columns.assign(names, chosen)
    except CommandError as error:
        raise CommandError(f"{path}: {error}") from error


def _decoded_row(line: int, cells: dict[str, str], encoding: str) -> Row:
    if any(UNDECODABLE in cell for cell in cells.values()):
        return Row(line, {}, f"it has bytes that are not {encoding}")
    return Row(line, cells)
