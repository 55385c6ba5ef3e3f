"""An input after tokenising: the windows for the model, and the way back from them to the user's text."""

from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Self

import numpy as np
from tokenizers import Encoding

from igserve.runtime.arrays import Flags, Floats, Ints
from igserve.runtime.inputs.document import Elements
from igserve.runtime.inputs.window import Window
from igserve.v1 import explainer_pb2 as pb


@dataclass(frozen=True)
class Tokens:
    """Columns, a row for each content token."""

    ids: Ints
    fragments: Ints
    words: Ints  # the tokenizer's word number within the fragment
    spans: Ints  # (tokens, 2), in the fragment

    @classmethod
    def first_of(cls, encodings: list[Encoding], counts: Ints) -> Self:
        """The first `counts[i]` tokens of each fragment `i`."""
        kept = [(encoding, count) for encoding, count in zip(encodings, counts.tolist(), strict=True) if count]
        ids = chain.from_iterable(encoding.ids[:count] for encoding, count in kept)
        words = chain.from_iterable(encoding.word_ids[:count] for encoding, count in kept)
        spans = chain.from_iterable(encoding.offsets[:count] for encoding, count in kept)
        return cls(
            ids=np.fromiter(ids, np.int32),
            fragments=np.repeat(np.arange(len(counts), dtype=np.int32), counts),
            words=np.fromiter(words, np.int32),
            spans=np.fromiter(chain.from_iterable(spans), np.int32).reshape(-1, 2),
        )

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True)
class Nodes:
    elements: Elements
    element_of_node: list[int]
    node_of_fragment: Ints


@dataclass(frozen=True)
class Reading:
    fragments: list[str]  # a text, a pair's two sides, or as much of a page's fragments as was read
    tokens: Tokens  # in the order of the windows' content positions
    windows: list[Window]
    nodes: Nodes | None
    coverage: pb.Coverage
    markup: pb.Markup | None = None

    def of_window(self, index: int) -> Self:
        """Only the tokens are narrowed: fragments and nodes keep their numbers."""
        counts = [int(window.is_content.sum()) for window in self.windows[: index + 1]]
        return replace(self, tokens=self.tokens[sum(counts[:-1]) : sum(counts)], windows=[self.windows[index]])

    def describe_windows(self) -> list[pb.Window]:
        described = [pb.Window(token_count=len(window)) for window in self.windows]
        for own, window in zip(described, self.windows, strict=True) if self.nodes else ():
            nodes = window.nodes[window.is_content]
            own.node_start, own.node_end = nodes.min(), nodes.max() + 1
        return described

    @property
    def is_content(self) -> Flags:
        """For every position of every window."""
        return np.concatenate([window.is_content for window in self.windows])

    @property
    def window_shares(self) -> Floats:
        """Each window's weight in the input's logits and attributions."""
        counts = np.array([window.is_content.sum() for window in self.windows], np.float64)
        shares: Floats = counts / counts.sum()
        return shares
