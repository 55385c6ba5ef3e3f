"""The machine's matrix-product rate, and the products that an explanation needs."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.timing import time_in_turns
from igserve.client import Model
from igserve.runtime.models.ops import onednn

_ROWS, _HIDDEN, _INNER = 512, 768, 3072


def products(dtype: torch.dtype, operations: float) -> tuple[Callable[[], None], float]:
    """A job of about so many operations, all in a base model's largest product by the faster library; and how many."""
    inputs, weight = torch.randn(_ROWS, _HIDDEN).to(dtype), torch.randn(_INNER, _HIDDEN).to(dtype)
    ways = {"plain": partial(F.linear, inputs, weight), "oneDNN": partial(onednn.prepacked(weight, None), inputs)}
    seconds = time_in_turns(ways, rounds=10)
    best, each = ways[min(ways, key=lambda way: min(seconds[way]))], 2 * _ROWS * _HIDDEN * _INNER
    count = max(1, round(operations / each))

    def run() -> None:
        for _ in range(count):
            best()

    return run, count * each


def gradient_operations(model: Model, length: int) -> float:
    """For one row, forward and backward. Only what igserve must compute counts: its last layer is mostly skipped."""
    hidden = model.hidden_size
    whole_layer = 4 * 12 * hidden**2 * length + 12 * hidden * length**2
    return (model.layers - 1) * whole_layer + 4 * 2 * hidden**2 * length
