"""Labelled inputs as the windows that a server would make of them."""

import hashlib
from collections import Counter
from typing import NamedTuple

from igserve.runtime.arrays import Floats
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.window import Window
from igserve.v1 import explainer_pb2 as pb


class Example(NamedTuple):
    label: str
    windows: list[Window]
    shares: Floats  # each window's weight in the input's logits


class Corpus:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.examples: list[Example] = []
        self.digest = hashlib.sha256()
        self.tokens = self.tokens_past_one_window = self.inputs_past_one_window = 0

    def add(self, item: pb.Input, label: str) -> pb.Coverage:
        reading = self._reader.read(item, pb.ReadOptions(truncate=True))
        self.examples.append(Example(label, reading.windows, reading.window_shares))
        self.digest.update(item.SerializeToString() + label.encode())
        tokens = reading.coverage.tokens_total - reading.coverage.tokens_outside_elements
        excess = tokens - int(reading.windows[0].is_content.sum())
        self.tokens += tokens
        self.tokens_past_one_window += excess
        self.inputs_past_one_window += excess > 0
        return reading.coverage

    def label_counts(self) -> dict[str, int]:
        return dict(sorted(Counter(example.label for example in self.examples).items()))
