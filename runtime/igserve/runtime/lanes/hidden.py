"""Passes that stop at one layer's hidden states, and pool them at once, so a long page's are never all kept."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.backends.backend import Backend
from igserve.runtime.inputs.window import Window
from igserve.runtime.scheduling.scheduler import Lane, Rows


class Contribution(NamedTuple):
    """What a window adds to its input's vectors: each position's state, times its weight, goes to its unit."""

    window: Window
    units: Ints  # this and the next: (length,)
    weights: Floats
    vectors: Floats  # (units, hidden), shared by the input's windows


class HiddenLane(Lane[Contribution, None]):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def compute(self, batch: Sequence[Rows[Contribution]]) -> list[None]:
        contributions = [rows.item for rows in batch]
        all_states = self._backend.hidden_states([contribution.window for contribution in contributions])
        for (_, *arrays), states in zip(contributions, all_states, strict=True):
            units, weights, vectors = map(torch.from_numpy, arrays)
            vectors.index_add_(0, units, torch.from_numpy(states) * weights[:, None])
        return [None] * len(batch)
