"""Passes that stop at one layer's hidden states, and pool them at once, so a long page's are never all kept."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.backends.companion import Companion
from igserve.runtime.backends.forward import Backend, forward_each
from igserve.runtime.inputs.window import Window
from igserve.runtime.model.packed import PackedBatch
from igserve.runtime.scheduler import Lane, Slice


class Contribution(NamedTuple):
    """What a window adds to its input's vectors: each position's state, times its weight, goes to its unit."""

    window: Window
    units: Ints  # this and the next: (length,)
    weights: Floats
    vectors: Floats  # (units, hidden), shared by the input's windows


class HiddenLane(Lane[Contribution, None]):
    def __init__(self, states_of: Callable[[Sequence[Window]], Sequence[Tensor]], token_budget: int) -> None:
        super().__init__(token_budget)
        self._states_of = states_of

    def compute(self, slices: Sequence[Slice[Contribution]]) -> list[None]:
        contributions = [piece.item for piece in slices]
        all_states = self._states_of([contribution.window for contribution in contributions])
        for (_, *arrays), states in zip(contributions, all_states, strict=True):
            units, weights, vectors = map(torch.from_numpy, arrays)
            vectors.index_add_(0, units, states[: len(units)] * weights[:, None])
        return [None] * len(slices)


def hidden_lanes(companion: Companion, backend: Backend, token_budget: int) -> list[HiddenLane]:
    """One for the embeddings and one for each layer. The last is computed by the backend that predicts."""

    @torch.no_grad()
    def inner(depth: int, windows: Sequence[Window]) -> Sequence[Tensor]:
        hidden, blocks = companion.start_pass(windows)
        batch = PackedBatch(blocks)
        for layer in companion.layers[:depth]:
            hidden = layer(hidden, batch)
        return torch.split(hidden.cpu(), batch.token_counts)

    def last(windows: Sequence[Window]) -> Sequence[Tensor]:
        return [torch.from_numpy(outputs[0]) for outputs in forward_each(backend, windows)]

    inner_lanes = [HiddenLane(partial(inner, depth), token_budget) for depth in range(len(companion.layers))]
    return [*inner_lanes, HiddenLane(last, token_budget)]
