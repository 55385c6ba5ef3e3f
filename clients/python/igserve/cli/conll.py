"""CoNLL files: a token and its tag on each line, and an empty line after each sentence."""

import re
from collections.abc import Iterator
from itertools import groupby, islice, pairwise
from statistics import mode
from typing import NamedTuple

from igserve.cli import columns
from igserve.cli.text_file import TextFile

_TAG = re.compile(r"(?i)[OBI]|[BIMELSU][-_]\S+")
_NAMES_OF_TOKENS = "token", "tokens", "word", "words"
_LINES_SAMPLED = 50


class Layout(NamedTuple):
    names: list[str]  # of the columns: the header's, or else numbers from 1
    tokens: int
    tags: int
    header_line: int  # 0 if there is none


def layout_of(file: TextFile, chosen: columns.Chosen) -> Layout | None:
    """None unless a column holds a tag on most of the first lines."""
    numbered = ((number, _cells(line)) for number, line in enumerate(file.lines(), 1) if not _may_be_a_comment(line))
    if not (sample := list(islice((line for line in numbered if line[1]), _LINES_SAMPLED))):
        return None
    width = mode(len(cells) for _, cells in sample)
    rows = [cells for _, cells in sample if len(cells) == width]
    tagged = [at for at in range(1, width) if 2 * sum(_is_tag(cells[at]) for cells in rows) > len(sample) - 1]
    if not tagged or len(sample[0][1]) != width or len(rows) < min(2, len(sample)):
        return None
    if has_header := not any(_is_tag(rows[0][at]) for at in tagged):
        names = rows.pop(0)
        wanted = [chosen["tokens"].lower()] if chosen.get("tokens") else _NAMES_OF_TOKENS
        if (tokens := next((at for at, name in enumerate(names) if name.lower() in wanted), None)) is None:
            return None
    else:
        names, tokens = [str(at + 1) for at in range(width)], int(width > 2 and _count_tokens(rows))
    # After an index and a token come the outer tags, and then any nested ones. Elsewhere, chunks come before entities.
    tags = tokens + 1 if tokens and tokens + 1 in tagged else tagged[-1]
    return Layout(names, tokens, tags, sample[0][0] * has_header)


def sentences(file: TextFile, layout: Layout) -> Iterator[tuple[int, list[list[str]]]]:
    """Each one's first line, and the cells of its lines."""

    def cells_of(line: str) -> list[str]:
        cells = _cells(line)
        is_tagged = len(cells) == len(layout.names) and _is_tag(cells[layout.tags])
        return [] if _may_be_a_comment(line) and not is_tagged else cells

    numbered = islice(enumerate(map(cells_of, file.lines()), 1), layout.header_line, None)
    for is_sentence, group in groupby(numbered, lambda line: bool(line[1])):
        if is_sentence:
            numbers, lines = zip(*group, strict=True)
            yield numbers[0], list(lines)


def _cells(line: str) -> list[str]:
    """Tabs separate them, if there are any, so that a token may have a space."""
    line = "" if line.startswith("-DOCSTART-") else line.rstrip()
    return [cell.strip() for cell in line.split("\t")] if "\t" in line else [*filter(None, line.split(" "))]


def _is_tag(cell: str) -> bool:
    return bool(_TAG.fullmatch(cell))


def _may_be_a_comment(line: str) -> bool:
    """It may also be the token "#"."""
    return line.startswith(("# ", "#\t"))


def _count_tokens(rows: list[list[str]]) -> bool:
    """Whether the first column does, afresh in each sentence."""
    if not all(cells[0].isdecimal() for cells in rows):
        return False
    return all(int(after[0]) in (0, 1, int(before[0]) + 1) for before, after in pairwise(rows))
