"""What the bundle's graphs share: they take padded batches, so windows of like length go together."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Literal

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.inputs.window import Window, pad

Output = Literal["last_hidden_state", "logits"]


class PaddedBackend(ABC):
    max_padding_share = 0.25

    @abstractmethod
    def run(self, ids: Sequence[Ints], attention_mask: Ints, zeroed: bool, output: Output) -> Floats:
        """`embed`, or zeros in its place, and then `encode`."""

    def logits(self, windows: Sequence[Window]) -> Sequence[Floats]:
        return self._each(windows, "logits")

    def hidden_states(self, windows: Sequence[Window]) -> Sequence[Floats]:
        return self._each(windows, "last_hidden_state")

    def _each(self, windows: Sequence[Window], output: Output) -> list[Floats]:
        outputs: dict[int, Floats] = {}
        for batch in _batches(windows, self.max_padding_share):
            rows = self.run(*pad([windows[index] for index in batch]), windows[batch[0]].zeroed, output)
            for index, row in zip(batch, rows, strict=True):
                outputs[index] = row[: len(windows[index])] if row.ndim == 2 else row
        return [outputs[index] for index in range(len(windows))]


def _batches(windows: Sequence[Window], max_padding_share: float) -> Iterator[list[int]]:
    batch: list[int] = []
    for index in sorted(range(len(windows)), key=lambda index: (windows[index].zeroed, -len(windows[index]))):
        window, longest = windows[index], windows[batch[0] if batch else index]
        if window.zeroed != longest.zeroed or len(window) < len(longest) * (1 - max_padding_share):
            yield batch
            batch = []
        batch.append(index)
    yield batch
