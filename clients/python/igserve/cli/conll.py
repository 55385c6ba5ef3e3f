"""CoNLL files: a token on each line, with its tag last, and an empty line after each sentence."""

import re
from collections.abc import Iterator
from itertools import groupby

from igserve.cli import columns
from igserve.cli.text_file import TextFile

_TAG = re.compile(r"O|[BSUI]-\S+")


def starts(file: TextFile, chosen: columns.Chosen) -> bool:
    """Whether its first line is a tagged token, and no table's header."""
    first = next((cells for line in file.lines() if (cells := _cells(line))), [])
    return len(first) > 1 and bool(_TAG.fullmatch(first[-1])) and not columns.header_score(first, chosen)


def sentences(file: TextFile) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each one's first line, its tokens and its tags. A line without a tag gives none."""
    numbered = enumerate(map(_cells, file.lines()), 1)
    for is_sentence, group in groupby(numbered, lambda line: bool(line[1])):
        if is_sentence:
            numbers, lines = zip(*group, strict=True)
            yield numbers[0], [cells[0] for cells in lines], [cells[-1] for cells in lines if cells[1:]]


def _cells(line: str) -> list[str]:
    """Tabs separate them, if there are any, so that a token may have a space."""
    cells = [cell for cell in map(str.strip, line.split("\t" if "\t" in line.strip() else " ")) if cell]
    is_comment = line.startswith("# ") and "\t" not in line and not _TAG.fullmatch(cells[-1])
    return [] if is_comment or line.startswith("-DOCSTART-") else cells
