"""Labelled inputs as the windows that a server would make of them."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from igserve.export.errors import ExportError
from igserve.export.finetuning.labels import Label, OfWholeInput, Spans, Tagging, classes_in
from igserve.runtime.arrays import Floats
from igserve.runtime.inputs.reader import Reader, cutting_pairs
from igserve.runtime.inputs.window import Window
from igserve.tags import OUTSIDE
from igserve.v1 import explainer_pb2 as pb

_CHANCE_WITH_A_SPAN = 5.0  # against a window without one, as most of a page's are


class Example(NamedTuple):
    label: Label
    windows: list[Window]
    shares: Floats  # each window's weight in the input's logits, and its chance to be drawn
    digest: bytes  # of the input


class Corpus:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.examples: list[Example] = []
        self.tokens = self.tokens_past_one_window = self.inputs_past_one_window = 0

    def add(self, item: pb.Input, label: OfWholeInput | Spans) -> pb.Coverage:
        reading = self._reader.read(item, cutting_pairs(item))
        digest = hashlib.sha256(item.SerializeToString()).digest()
        if isinstance(label, Spans):
            self.examples.append(_tagged(Tagging.of(reading, label), digest))
        else:
            self.examples.append(Example(label, reading.windows, reading.window_shares, digest))
        tokens = reading.coverage.tokens_total - reading.coverage.tokens_outside_elements
        excess = tokens - int(reading.windows[0].is_content.sum())
        self.tokens += tokens
        self.tokens_past_one_window += excess
        self.inputs_past_one_window += excess > 0
        return reading.coverage

    def label_counts(self) -> dict[str, int]:
        return dict(sorted(Counter(name for each in self.examples for name in classes_in(each.label)).items()))

    def share_of(self, token: int | None) -> float:
        """Among the tokens that the model reads."""
        contents = [window.ids[window.is_content] for example in self.examples for window in example.windows]
        return sum(int((ids == token).sum()) for ids in contents) / sum(map(len, contents))


def _tagged(tagging: Tagging, digest: bytes) -> Example:
    layout = tagging.layout
    tags = [{*tagging.tags[layout.units_in(index)]} for index in range(len(layout.windows))]
    # A window within one long word has no tag to learn, and a batch of them would have no loss.
    chances = np.array([_CHANCE_WITH_A_SPAN if own - {OUTSIDE} else len(own) for own in tags], float)
    return Example(tagging, layout.windows, chances / max(1, chances.sum()), digest)


def digest_of(examples: Sequence[Example]) -> str:
    return hashlib.sha256(b"".join(each.digest + repr(each.label).encode() for each in examples)).hexdigest()


def split(examples: Sequence[Example], dev_share: float, seed: int) -> tuple[list[Example], list[Example]]:
    """Into a training set and a dev set. Copies of an input stay together, and each label stays in training."""
    copies: dict[bytes, list[Example]] = {}
    for example in examples:
        copies.setdefault(example.digest, []).append(example)
    left = Counter(name for example in examples for name in classes_in(example.label))
    dev: list[Example] = []
    for digest in sorted(copies, key=lambda digest: hashlib.sha256(b"%d" % seed + digest).digest()):
        own = Counter(name for example in copies[digest] for name in classes_in(example.label))
        if (
            len(dev) < dev_share * len(examples)
            and len(copies) > 1
            and all(left[name] > count for name, count in own.items())
        ):
            dev += copies.pop(digest)
            left.subtract(own)
    if not dev:
        raise ExportError("there are too few inputs to split off a dev set")
    return [example for example in examples if example.digest in copies], dev
