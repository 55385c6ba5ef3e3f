"""Printing. All text passes through `plain`, so nothing in an input can steer the terminal."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """On one line, without control or direction-changing characters."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def excerpt(text: str, width: int) -> str:
    text = plain(" ".join(text.split()))
    return text if cell_len(text) <= width else f"{set_cell_size(text[: 4 * width], width - 1)}…"


def styled(text: str, style: str = "") -> Text:
    return Text(plain(text), style)


def show(*lines: str | Text) -> None:
    console = Console(soft_wrap=True)  # never breaks an XPath, so it can be copied
    console.print(Text("\n").join(styled(line) if isinstance(line, str) else line for line in lines))


def show_table(header: Sequence[str], rows: Sequence[Sequence[str | Text]]) -> None:
    table = [[styled(name, "dim") for name in header]]
    table += [[styled(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
    for row in table:
        for cell, width in zip(row[:-1], widths, strict=False):
            cell.pad_right(width - cell.cell_len)
    show(*(Text("  ").join(row) for row in table))


def show_json(value: object) -> None:
    print(json.dumps(value, default=as_json), flush=True)


def as_json(value: Any) -> Any:
    """One level of a result, or a whole array."""
    return {f.name: getattr(value, f.name) for f in fields(value)} if is_dataclass(value) else value.tolist()


def complain(message: str) -> None:
    print(f"igserve: {plain(message)}", file=sys.stderr)
