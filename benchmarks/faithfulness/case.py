"""One input, and what deleting its units does to the prediction. A unit is a pair's word, or a page's node."""

from collections.abc import Sequence

import numpy as np

from benchmarks.peers import Peer
from igserve.client import Client, Input, Page
from igserve.client.evaluation import DELETED_SHARES, without


class Case:
    """A page is cut to its first window."""

    def __init__(self, client: Client, peer: Peer, item: Input) -> None:
        self.client, self.peer, self.item, self.is_page = client, peer, item, isinstance(item, Page)
        levels = ["token", "word", *["node"] * self.is_page]
        self._read = read = client.explain(item, rule="secant", levels=levels, max_windows=1)
        self.units = read.nodes if self.is_page else read.words
        self.target = read.prediction.labels.index(read.target)
        self.window = peer.windows(item, visible=True)[0]
        assert self.window["input_ids"][0].tolist() == [token.id for token in read.tokens]
        (self._whole,) = self.probabilities([[]])  # rebuilt like the rest, so that rebuilding does not count as a drop

    def explain(self, **options: object) -> list[float]:
        explanation = self.client.explain(self.item, max_windows=1, **options)
        return [unit.score for unit in (explanation.nodes if self.is_page else explanation.words)]

    def sum_tokens(self, scores: Sequence[float]) -> list[float]:
        owners = [token.node for token in self._read.tokens] if self.is_page else self._words_of_tokens()
        return [sum(s for s, owner in zip(scores, owners, strict=True) if owner == unit.index) for unit in self.units]

    def probabilities(self, deletions: Sequence[Sequence[int]]) -> np.ndarray:
        """Of the label that was predicted at first."""
        variants = [without(self.item, self._read, deleted) for deleted in deletions]
        return np.array([each.probabilities[self.target] for each in self.client.predict(variants, max_windows=1)])

    def falls(self, scores: Sequence[float]) -> tuple[float, float]:
        """When the top units are deleted, and when they alone are kept."""
        ranked = np.argsort(np.negative(scores), kind="stable").tolist()
        counts = [max(1, round(share * len(ranked))) for share in DELETED_SHARES]
        deletions = [ranked[:count] for count in counts] + [ranked[count:][::-1] for count in counts]
        drop, sufficiency = self._whole - self.probabilities(deletions).reshape(2, -1).mean(1)
        return drop, sufficiency

    def _words_of_tokens(self) -> list[int | None]:
        encoded = self.peer.tokenizer(self.item.first, self.item.second, return_offsets_mapping=True)
        return [
            next((word.index for word in self.units if word.part == part and word.end >= end), None)
            for part, (_, end) in zip(encoded.sequence_ids(), encoded["offset_mapping"], strict=True)
        ]
