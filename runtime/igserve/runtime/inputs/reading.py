"""An input after tokenising: the windows for the model, and the way back from them to the user's text."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from igserve.runtime.arrays import Flags, Floats, Ints
from igserve.runtime.inputs.document import Elements
from igserve.runtime.inputs.tokenizing import Tokens
from igserve.runtime.inputs.window import Window
from igserve.v1 import explainer_pb2 as pb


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
    with_hypotheses: list[Window] = field(default_factory=list)  # the text, as the only content, before each of them

    def of_window(self, index: int) -> Self:
        """Only the tokens are narrowed: fragments and nodes keep their numbers."""
        counts = [int(window.is_content.sum()) for window in self.windows[: index + 1]]
        return replace(self, tokens=self.tokens[sum(counts[:-1]) : sum(counts)], windows=[self.windows[index]])

    def describe_windows(self) -> list[pb.Window]:
        described = [pb.Window(token_count=len(window)) for window in self.windows]
        for own, window in zip(described, self.windows, strict=True) if self.nodes else ():
            nodes = window.nodes[window.is_content]
            own.node_start, own.node_end = nodes.min(), nodes.max() + 1
        if not self.nodes and len(self.fragments) == 1:
            firsts = np.cumsum([0, *(len(window) - 2 for window in self.windows)])
            for own, first, after in zip(described, firsts, firsts[1:], strict=False):
                own.start, own.end = self.tokens.spans[first, 0], self.tokens.spans[after - 1, 1]
        return described

    def fragment_places(self) -> tuple[list[int], list[int]]:
        """For each fragment: the text or node that it is part of, and where in that it starts."""
        parts = self.nodes.node_of_fragment.tolist() if self.nodes else list(range(len(self.fragments)))
        lengths_so_far = dict.fromkeys(parts, 0)
        offsets = []
        for part, fragment in zip(parts, self.fragments, strict=True):
            offsets.append(lengths_so_far[part])
            lengths_so_far[part] += len(fragment) + 1
        return parts, offsets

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
