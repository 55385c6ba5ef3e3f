"""Passes that stop at one layer's hidden states, and pool them at once, so a long page's are never all kept."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.backends.packed import PackedBackend
from igserve.runtime.inputs.window import Window
from igserve.runtime.lanes.forward import Backend
from igserve.runtime.models.bert.model import Companion
from igserve.runtime.scheduling.scheduler import Lane, Slice


class Contribution(NamedTuple):
    """What a window adds to its input's vectors: each position's state, times its weight, goes to its unit."""

    window: Window
    units: Ints  # this and the next: (length,)
    weights: Floats
    vectors: Floats  # (units, hidden), shared by the input's windows


class HiddenLane(Lane[Contribution, None]):
    def __init__(self, states_of: Callable[[Sequence[Window]], Sequence[Floats]]) -> None:
        self._states_of = states_of

    def compute(self, slices: Sequence[Slice[Contribution]]) -> list[None]:
        contributions = [piece.item for piece in slices]
        all_states = self._states_of([contribution.window for contribution in contributions])
        for (_, *arrays), states in zip(contributions, all_states, strict=True):
            units, weights, vectors = map(torch.from_numpy, arrays)
            vectors.index_add_(0, units, torch.from_numpy(states) * weights[:, None])
        return [None] * len(slices)


def hidden_lanes(companion: Companion, backend: Backend) -> list[HiddenLane]:
    """One for the embeddings and one for each layer. The last is computed by the server's backend."""
    packed = PackedBackend(companion, torch.float32)
    inner = [HiddenLane(partial(packed.hidden_states, depth=depth)) for depth in range(len(companion.layers))]
    return [*inner, HiddenLane(backend.hidden_states)]
