"""An example's label, as training holds it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self, runtime_checkable

import numpy as np

from igserve.runtime.inputs.reading import Reading
from igserve.runtime.inputs.tag_layout import TagLayout
from igserve.tags import OUTSIDE, kinds_of


@runtime_checkable
class Spans(Protocol):
    def places_in(self, text: str) -> Sequence[tuple[str, int, int]]:
        """Each one's label, start and end."""


@dataclass(frozen=True)
class Tagging:
    tags: tuple[str, ...]  # for each word
    layout: TagLayout = field(repr=False)

    @classmethod
    def of(cls, reading: Reading, spans: Spans) -> Self:
        """A span takes the words that it touches, unless a longer one has taken any."""
        layout = TagLayout.of(reading, "word")
        tags, firsts = (
            [OUTSIDE] * len(layout.bounds),
            np.searchsorted(layout.fragments, range(len(reading.fragments) + 1)),
        )
        for text, first, after in zip(reading.fragments, firsts, firsts[1:], strict=False):
            starts, ends = layout.bounds[first:after].T
            for label, start, end in sorted(spans.places_in(text), key=lambda span: (span[1] - span[2], span)):
                words = slice(first + ends.searchsorted(start, "right"), first + starts.searchsorted(end))
                if {*tags[words]} == {OUTSIDE}:
                    tags[words] = [f"B-{label}", *[f"I-{label}"] * (words.stop - words.start - 1)]
        return cls(tuple(tags), layout)


OfWholeInput = str | tuple[str, ...] | float
Label = OfWholeInput | Tagging


def classes_in(label: Label) -> Collection[str]:
    if isinstance(label, Tagging):
        return kinds_of(label.tags)
    return () if isinstance(label, float) else [label] if isinstance(label, str) else label
