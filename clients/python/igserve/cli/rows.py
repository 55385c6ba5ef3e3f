"""JSON Lines and CSV files, as rows under this program's own column names."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import chardet

from igserve.cli.errors import CommandError
from igserve.cli.files import read_bytes
from igserve.cli.terminal import complain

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
_FREE_COLUMNS = {"id", "label"}  # may hold any JSON value
_WELL_QUOTED = re.compile(r'"([^"]|"")*"')
_SEPARATORS = ",;\t|"
_LINES_SEARCHED_FOR_HEADER = 20


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    problem: str | None = None


def read_rows(path: Path, charset: str | None = None) -> list[Row]:
    data = read_bytes(path)
    encoding = json.detect_encoding(data)  # always Unicode, so a stray byte fails only its own row
    text = data.decode(encoding, errors="surrogateescape" if encoding.startswith("utf-8") else "replace")
    is_json = ".jsonl" in path.name.lower() or text.lstrip().startswith("{")
    if not (rows := list(_json_rows(text) if is_json else _csv_rows(_table_text(data, path, charset), path))):
        raise CommandError(f"{path} has no rows")
    return rows


def _table_text(data: bytes, path: Path, given: str | None) -> str:
    era = chardet.EncodingEra.MODERN_WEB  # Unicode, and the code pages that spreadsheets save in
    charset = given or chardet.detect(data, encoding_era=era, prefer_superset=True, max_bytes=len(data) + 1)["encoding"]
    if not charset:
        raise CommandError(f"{path} is not text; save it as JSON Lines or CSV")
    if not (given or data.isascii() or charset.lower().startswith("utf")):
        complain(f"{path} is not UTF-8, and is read as {charset}; if that is wrong, use --charset")
    try:
        return data.decode(charset, errors="replace").removeprefix("\ufeff")
    except (LookupError, ValueError) as error:
        raise CommandError(f"unknown charset {charset!r}") from error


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
        odd = [column for column, value in cells.items() if not isinstance(value, str) and column not in _FREE_COLUMNS]
        texts = {column: value if isinstance(value, str) else json.dumps(value) for column, value in cells.items()}
        yield Row(number, texts, f"its {odd[0]} is not text" if odd else None)


def _csv_rows(text: str, path: Path) -> Iterator[Row]:
    lines = io.StringIO(text, newline="").readlines()
    csv.field_size_limit(min(sys.maxsize, 2**31 - 1))  # a cell may hold a page
    header_index, separator, columns = _find_header(lines, path)
    body = lines[header_index + 1 :]
    quote = None if separator == "\t" and _has_plain_quotes(body, len(columns)) else '"'
    reader = csv.reader(body, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True)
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


def _has_plain_quotes(lines: list[str], width: int) -> bool:
    """Spreadsheets quote the cells of a tab-separated file. Corpora do not, and their quote marks are text."""
    rows = [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]
    opened = (cell.strip() for row in rows for cell in row if cell.lstrip().startswith('"'))
    return all(len(row) == width for row in rows) and not all(map(_WELL_QUOTED.fullmatch, opened))


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str | None]]:
    """The line and separator that give the most known names, as a title above the header may hold one too."""
    separators = sorted(_SEPARATORS, key=lambda separator: (separator == "\t") != (".tsv" in path.name.lower()))
    readings = [
        (index, separator, [*map(_column, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))])
        for index, line in enumerate(lines[:_LINES_SEARCHED_FOR_HEADER])
        for separator in separators
    ]
    if not (headers := [reading for reading in readings if _INPUT_COLUMNS.intersection(reading[2])]):
        raise CommandError(f"{path} has no header that names a text, premise, html or file column")
    index, separator, columns = max(headers, key=lambda header: sum(map(bool, header[2])))
    if twice := [column for column in columns if column and columns.count(column) > 1]:
        raise CommandError(f"{path}:{index + 1}: two columns both give the {twice[0]}")
    return index, separator, columns
