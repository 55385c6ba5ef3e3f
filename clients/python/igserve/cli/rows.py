"""JSON Lines and CSV files, as rows under this program's own column names."""

import csv
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import chardet

from igserve.cli.errors import CommandError
from igserve.cli.files import read_bytes

_COLUMNS = {
    "text": ("text", "premise", "sentence1", "sentence"),
    "pair": ("pair", "text_pair", "hypothesis", "sentence2"),
    "html": ("html",),
    "file": ("file",),
    "charset": ("charset",),
    "label": ("label", "gold_label"),
    "id": ("id",),
    "target": ("target",),
    "against": ("against",),
}
_COLUMN_OF = {name: column for column, names in _COLUMNS.items() for name in names}
_INPUT_COLUMNS = {"text", "html", "file"}
_SEPARATORS = ",;\t|"
_LINES_SEARCHED_FOR_HEADER = 20


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    problem: str | None = None


def read_rows(path: Path) -> list[Row]:
    data = read_bytes(path)
    if not (charset := chardet.detect(data, prefer_superset=True, max_bytes=len(data) + 1)["encoding"]):
        raise CommandError(f"{path} is not text; save it as JSON Lines or CSV")
    text = data.decode(charset, errors="replace")
    is_json = ".jsonl" in path.name.lower() or text.lstrip().startswith("{")
    if not (rows := list(_json_rows(text) if is_json else _csv_rows(text, path))):
        raise CommandError(f"{path} has no rows")
    return rows


def _column(name: str) -> str | None:
    return _COLUMN_OF.get(name.strip().lower())


def _json_rows(text: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):  # `splitlines` would also split at U+2028
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            yield Row(number, {}, f"not JSON: {error.msg}")
            continue
        named = record.items() if isinstance(record, dict) else ()
        cells = {column: value for name, value in named if (column := _column(name)) and value is not None}
        odd = [column for column, value in cells.items() if not isinstance(value, str)]
        yield Row(number, {}, f"its {odd[0]} is not text") if odd else Row(number, cells)


def _csv_rows(text: str, path: Path) -> Iterator[Row]:
    lines = io.StringIO(text, newline="").readlines()
    csv.field_size_limit(min(sys.maxsize, 2**31 - 1))  # a cell may hold a page
    header_index, separator, columns = _find_header(lines, path)
    reader = csv.reader(lines[header_index + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    number = header_index + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(columns) :]):
                yield Row(number, {}, f"it has more cells than the header; quote cells that hold {separator!r}")
            elif any(cell.strip() for cell in cells):
                padded = [*cells, *[""] * len(columns)]
                yield Row(number, {name: cell.strip() for name, cell in zip(columns, padded, strict=False) if name})
            number = header_index + 2 + reader.line_num
    except csv.Error as error:
        raise CommandError(f"{path}:{number}: bad quoting: {error}") from error


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str | None]]:
    """The first line that names an input column, with the separator that makes most of its names known."""
    for index, line in enumerate(lines[:_LINES_SEARCHED_FOR_HEADER]):
        readings = {
            separator: [_column(name) for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            for separator in _SEPARATORS
        }
        separator, columns = max(readings.items(), key=lambda reading: sum(map(bool, reading[1])))
        if _INPUT_COLUMNS.intersection(columns):
            if twice := [column for column in columns if column and columns.count(column) > 1]:
                raise CommandError(f"{path}:{index + 1}: two columns both give the {twice[0]}")
            return index, separator, columns
    raise CommandError(f"{path} has no header that names a text, premise, html or file column")
