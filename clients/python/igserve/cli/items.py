"""The inputs that a command line names."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from igserve.cli import columns, flags, label_cells, span_cells
from igserve.cli.errors import CommandError
from igserve.cli.files import read_bytes
from igserve.cli.folders import files_in, is_page_file, is_text_file, pages_in, texts_in
from igserve.cli.parser import Parser
from igserve.cli.rows import Format, open_rows
from igserve.cli.terminal import complain
from igserve.cli.text_file import UNDECODABLE, TextFile
from igserve.client import Coverage, Input, Page, Pair, Text

_STANDARD_INPUT = Path("/dev/stdin")
_INPUT_CELLS = ("text", "pair", "html", "file", "charset")


@dataclass(frozen=True)
class Item:
    id: str | None  # None for --text
    cells: dict[str, str]  # the input, as a row of a --file would give it
    target: str | None = None
    against: str | None = None
    label: str | None = None
    problem: str | None = None
    source: Path | None = None  # of a text that is a whole file
    span_index: str | None = None

    @property
    def is_page(self) -> bool:
        return bool(self.cells.get("html") or (self.cells.get("file") and not self.cells.get("text")))

    def load(self) -> Input:
        """Files are read only now, so that a bad one fails just its own item."""
        cells = self.cells
        if self.problem:
            raise CommandError(self.problem)
        if self.is_page:
            return Page(cells.get("html") or read_bytes(Path(cells["file"])), charset=cells.get("charset"))
        if "text" in cells:
            return Pair(cells["text"], cells["pair"]) if "pair" in cells else Text(cells["text"])
        raise CommandError("the row has no text, premise, html or file")

    def load_labelled(self) -> tuple[Input, str]:
        loaded = self.load()
        if self.label is None:
            raise CommandError("the row has no label")
        if self.label.encode(errors="replace").decode() != self.label:
            raise CommandError("the label is not valid text")
        return loaded, self.label

    def note_decoding(self, coverage: Coverage) -> None:
        if note := coverage.decoding_note():
            complain(f"{self.id}: {note}; if that is wrong, use --charset")


class RowItems:
    """A row file's items. They are never all in memory: each use reads the file again."""

    def __init__(self, path: Path, given: Format, file: TextFile | None = None) -> None:
        self._path, self._charset, self._rows = path, given.charset, open_rows(file or TextFile(path), given)
        self._folder = Path() if path == _STANDARD_INPUT else path.parent
        self.names, self.places = self._rows.names, self._rows.places
        complain(f"{path}: {columns.describe(self.names, self._rows.places)}")

    def __iter__(self) -> Iterator[Item]:
        for line, given, problem in self._rows:
            cells = {name: given[name] for name in _INPUT_CELLS if name in given}
            if cells.get("file"):
                cells |= _file_cells(self._folder / cells["file"], cells.get("charset") or self._charset)
            target, against, label = (given[n].strip() if n in given else None for n in ("target", "against", "label"))
            if marked := [role for role in self._rows.places if role.startswith(columns.HAS_LABEL) and not problem]:
                label, problem = _marked_labels({role: given.get(role, "") for role in marked})
            if "tokens" in given:
                try:
                    cells["text"], label = span_cells.text_and_label(given["tokens"], label)
                except CommandError as error:
                    label, problem = None, str(error)
            name = given.get("id") or f"{self._path}:{line}"
            yield Item(name, cells, target, against, label, problem, span_index=given.get("span_index"))

    def __len__(self) -> int:
        return sum(1 for _ in self._rows)


Items = list[Item] | RowItems


def add_arguments(parser: Parser, required: bool = True) -> None:
    source = parser.add_mutually_exclusive_group(required=required)
    source.add_argument("--text", help="a text, or the first of a pair")
    source.add_argument("--html", nargs="+", type=Path, metavar="PATH", help="pages, plain or .gz, or folders of them")
    source.add_argument("--txt", nargs="+", type=or_standard_input, metavar="PATH", help="texts, folders of them, or -")
    source.add_argument("--file", type=or_standard_input, help="JSON Lines or CSV, with an input in each row; or -")
    parser.add_argument("--pair", metavar="TEXT", help="the second of a pair")


def from_arguments(arguments: argparse.Namespace) -> Items:
    if arguments.columns and not arguments.file:
        raise CommandError("--columns goes with --file")
    if arguments.text is not None:
        return [Item(None, {"text": arguments.text} | ({} if arguments.pair is None else {"pair": arguments.pair}))]
    if arguments.pair is not None:
        raise CommandError("--pair goes with --text")
    if arguments.txt:
        files = [file for path in arguments.txt for file in (texts_in(path) if path.is_dir() else [path])]
        return [_from_text_file(file, arguments.charset) for file in files]
    if arguments.html:
        files = [file for path in arguments.html for file in (pages_in(path) if path.is_dir() else [path])]
        return [from_page_file(file, arguments.charset) for file in files]
    return RowItems(arguments.file, flags.format_of(arguments)) if arguments.file else []


def files_of(arguments: argparse.Namespace, todo: Items) -> Iterator[Path]:
    return map(Path, filter(None, chain([arguments.file], (item.cells.get("file") or item.source for item in todo))))


def from_page_file(path: Path, charset: str | None = None, label: str | None = None) -> Item:
    return Item(str(path), _file_cells(path, charset), label=label)


def in_label_folders(folder: Path, charset: str | None) -> list[Item]:
    """The pages under FOLDER/LABEL/, or else its texts; and those beside the labels, which have none."""
    texts = [] if files_in(folder, is_page_file) else files_in(folder, is_text_file)
    places = {file: file.relative_to(folder).parts for file in texts or pages_in(folder)}
    read = _from_text_file if texts else from_page_file
    return [read(file, charset, parts[0] if parts[1:] else "") for file, parts in places.items()]


def _from_text_file(path: Path, charset: str | None, label: str | None = None) -> Item:
    try:
        file = TextFile(path)
        file.allow_code_pages(charset)
        text = "".join(file.lines()).replace("\r\n", "\n").strip()
    except CommandError as error:
        return Item(str(path), {}, label=label, problem=str(error), source=path)
    problem = f"it has bytes that are not {file.encoding}" if UNDECODABLE in text else None
    return Item(str(path), {"text": text}, label=label, problem=problem, source=path)


def or_standard_input(name: str) -> Path:
    return _STANDARD_INPUT if name == "-" else Path(name)


def _marked_labels(marks: dict[str, str]) -> tuple[str | None, str | None]:
    """Columns of 0 and 1 as the list that a label's cell would hold; or else what is wrong with them."""
    values = {role.removeprefix(columns.HAS_LABEL): label_cells.key(mark) for role, mark in marks.items()}
    if {*values.values()} in ({""}, {"-1"}):
        return "-", None
    if odd := [name for name, value in values.items() if label_cells.as_mark(value) is None]:
        return None, f"its {odd[0]} is neither 0 nor 1"
    return json.dumps([name for name, value in values.items() if label_cells.as_mark(value)]), None


def _file_cells(path: Path, charset: str | None) -> dict[str, str]:
    return {"file": str(path.absolute())} | ({"charset": charset} if charset else {})
