"""What a model that labels tokens reads and tags, in serving and in training alike.

Its windows overlap, and each word or node is tagged in the one that has the most text around it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import regex

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.bundle.manifest import SpanUnit
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.inputs.tokenizing import Tokens
from igserve.runtime.inputs.window import Window
from igserve.runtime.inputs.words import disjoint_spans, find_words

OVERLAP = 0.25  # of a window, at least

_PUNCTUATION = r"[\p{P}\p{Sc}+<=>^`|~]"  # as BERT knows it, and the signs of currencies
_BESIDE_PUNCTUATION = regex.compile(rf"(?<=\S){_PUNCTUATION}|(?<={_PUNCTUATION})\S")


@dataclass(frozen=True)
class TagLayout:
    """A unit is a word, or one of a node's pieces of text."""

    windows: list[Window]
    window_starts: Ints  # among the reading's tokens, like the next
    first_tokens: Ints  # this and the rest: for each unit
    fragments: Ints
    bounds: Ints  # (units, 2), in the fragment

    @classmethod
    def of(cls, reading: Reading, unit: SpanUnit) -> Self:
        tokens, fragments = reading.tokens, reading.fragments
        if unit == "node":
            firsts = np.flatnonzero(tokens.is_outermost[:, 0])
            bounds = [(0, len(fragments[index])) for index in tokens.fragments[firsts].tolist()]
        else:
            spans = disjoint_spans(tokens, fragments)
            words = find_words(_split_at_punctuation(tokens, fragments, spans), fragments, spans)
            words = [
                word for word in words if fragments[tokens.fragments[word.first_token]][word.start : word.end].strip()
            ]
            firsts, bounds = np.array([word.first_token for word in words], int), [(w.start, w.end) for w in words]
        return cls(
            *overlapping_windows(reading), firsts, tokens.fragments[firsts], np.array(bounds, int).reshape(-1, 2)
        )

    def deciding_windows(self) -> Ints:
        """For each unit."""
        seams = (self.window_starts[1:] + self.window_starts[:-1] + len(self.windows[0]) - 2) // 2
        return np.searchsorted(seams, self.first_tokens, side="right")

    def units_in(self, window: int) -> slice:
        start = self.window_starts[window]
        return slice(*np.searchsorted(self.first_tokens, [start, start + self.windows[window].is_content.sum()]))

    def positions(self, window: int, units: slice | Ints) -> Ints:
        content: Ints = np.flatnonzero(self.windows[window].is_content)
        places: Ints = self.first_tokens[units] - self.window_starts[window]
        return content[places]

    def unit_logits(self, window_logits: Sequence[Floats]) -> Floats:
        """Each window's (length, tags) to (units, tags)."""
        edges = np.searchsorted(self.deciding_windows(), np.arange(len(self.windows) + 1))
        own = (self.positions(index, slice(*edges[index : index + 2])) for index in range(len(self.windows)))
        return np.concatenate([logits[positions] for logits, positions in zip(window_logits, own, strict=True)])


def overlapping_windows(reading: Reading) -> tuple[list[Window], Ints]:
    """With their starts among the tokens. If there are several, all are full, and they are spread evenly."""
    first, total = reading.windows[0], len(reading.tokens.ids)
    if len(reading.windows) == 1:
        return [first], np.zeros(1, int)
    room = len(first) - 2
    count = 1 + -(-(total - room) // (room - round(OVERLAP * room)))
    starts = np.linspace(0, total - room, count).round().astype(int)
    nodes = np.concatenate([window.nodes[1:-1] for window in reading.windows])

    def filled(column: Ints, content: Ints, start: int) -> Ints:
        return np.concatenate([column[:1], content[start : start + room], column[-1:]])

    ids = reading.tokens.ids
    return [replace(first, ids=filled(first.ids, ids, s), nodes=filled(first.nodes, nodes, s)) for s in starts], starts


def _split_at_punctuation(tokens: Tokens, fragments: Sequence[str], spans: list[list[int]]) -> Tokens:
    """To SentencePiece, "Paris," is one word, and the comma is no part of the place."""
    places = [(fragment, start) for fragment, (start, _) in zip(tokens.fragments.tolist(), spans, strict=True)]
    is_cut = [
        place != before and bool(_BESIDE_PUNCTUATION.match(fragments[place[0]], place[1]))  # bytes may share a place
        for before, place in zip([None, *places], places, strict=False)
    ]
    return replace(tokens, starts_word=tokens.starts_word | np.array(is_cut))
