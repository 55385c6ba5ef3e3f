"""A corpus in the order that the Trainer is to take it, so that each batch holds windows of like length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from igserve.export.finetuning.corpus import Example
from igserve.export.finetuning.objectives import NO_TARGET, Objective
from igserve.runtime.inputs.window import ID_NAMES, Window, pad

_BATCHES_SORTED_TOGETHER = 50  # more would pad a little less, and mix the data less


class Row(NamedTuple):
    window: Window
    target: Any


class Rows(Dataset[Row]):
    rows: list[Row]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]


class TrainingRows(Rows):
    """An epoch's draw and order follow from the seed alone, so a resumed run goes on exactly where it stopped."""

    def __init__(
        self,
        examples: Sequence[Example],
        targets: Sequence[list[Any]],
        windows_per_input: int,
        batch_size: int,
        seed: int,
    ) -> None:
        self._examples = list(zip(examples, targets, strict=True))
        self._windows_per_input, self._batch_size, self._seed = windows_per_input, batch_size, seed
        self.draw(0)

    def draw(self, epoch: int) -> None:
        """However long, a page gives only so many windows, and each is as likely as its share."""
        random, size, count = np.random.default_rng([self._seed, epoch]), self._batch_size, self._windows_per_input
        rows = []
        for (_, windows, shares, _), targets in self._examples:
            if len(drawn := np.flatnonzero(shares)) > count:
                drawn = random.choice(len(windows), count, replace=False, p=shares)
            rows += [Row(windows[index], targets[index]) for index in drawn]
        order = random.permutation(len(rows))
        lengths = np.array([len(rows[index].window) for index in order])
        order = order[np.lexsort((lengths, np.arange(len(rows)) // (size * _BATCHES_SORTED_TOGETHER)))]
        random.shuffle(order[: len(rows) // size * size].reshape(-1, size))  # the full batches, in place
        self.rows = [rows[index] for index in order]


class DevRows(Rows):
    """Every window, since an input is scored as the server scores it."""

    def __init__(self, examples: Sequence[Example], objective: Objective, outputs: Sequence[str]) -> None:
        self._examples, self._objective, self._outputs = examples, objective, outputs
        rows = [Row(*pair) for e in examples for pair in zip(e.windows, objective.targets(e, outputs), strict=True)]
        self._order = np.argsort([len(row.window) for row in rows], kind="stable")
        self.rows = [rows[index] for index in self._order]

    def score(self, outputs: Any) -> dict[str, float]:
        ends = np.cumsum([len(example.windows) for example in self._examples])
        logits = np.split(outputs.predictions[self._order.argsort()], ends[:-1])
        return {"figure": self._objective.figure(self._examples, logits, self._outputs)}


def collate(rows: Sequence[Row], has_token_types: bool) -> dict[str, Tensor]:
    ids, attention_mask = pad([row.window for row in rows])
    arrays = dict(zip(ID_NAMES, ids, strict=False), attention_mask=attention_mask)
    if not has_token_types:
        del arrays["token_type_ids"]
    targets = [torch.as_tensor(row.target) for row in rows]
    labels = (
        pad_sequence(targets, batch_first=True, padding_value=NO_TARGET) if targets[0].ndim else torch.stack(targets)
    )
    return {name: torch.from_numpy(array) for name, array in arrays.items()} | {"labels": labels}
