"""The inputs that a command line names."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from igserve.cli.errors import CommandError
from igserve.cli.rows import Row, read_bytes, read_rows
from igserve.client import Input, Page, Pair, Text


@dataclass(frozen=True)
class Item:
    id: str | None  # None for --text
    load: Callable[[], Input]  # late, so that one bad file fails only its own item
    target: str | None = None
    against: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", help="a text, or the first of a pair")
    source.add_argument("--html", nargs="+", type=Path, metavar="FILE", help="pages, plain or .gz")
    source.add_argument("--file", type=Path, help="JSON Lines or CSV, with an input in each row")
    parser.add_argument("--pair", metavar="TEXT", help="the second of a pair")
    parser.add_argument("--charset", help="the pages' encoding (default: detected)")


def from_arguments(arguments: argparse.Namespace) -> list[Item]:
    if arguments.text is not None:
        return [Item(None, lambda: _texts(arguments.text, arguments.pair))]
    if arguments.pair is not None:
        raise CommandError("--pair goes with --text")
    if arguments.html:
        return [from_page_file(path, arguments.charset) for path in arguments.html]
    return from_row_file(arguments.file, arguments.charset)


def from_page_file(path: Path, charset: str | None = None) -> Item:
    return Item(str(path), lambda: Page(read_bytes(path), charset=charset))


def from_row_file(path: Path, charset: str | None = None) -> list[Item]:
    return [
        Item(
            row.cells.get("id") or f"{path}:{row.line}",
            partial(_row_input, row, path.parent, charset),
            row.cells.get("target") or None,
            row.cells.get("against") or None,
        )
        for row in read_rows(path)
    ]


def _texts(text: str, pair: str | None) -> Input:
    return Text(text) if pair is None else Pair(text, pair)


def _row_input(row: Row, folder: Path, charset: str | None) -> Input:
    if row.problem:
        raise CommandError(row.problem)
    if row.cells.get("html"):
        return Page(row.cells["html"])
    if "text" in row.cells:
        return _texts(row.cells["text"], row.cells.get("pair"))
    if row.cells.get("file"):
        return Page(read_bytes(folder / row.cells["file"]), charset=charset)
    raise CommandError("the row has no text, premise, html or file")
