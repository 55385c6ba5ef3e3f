"""From the logits of a model that labels tokens to one row of them for each window, as its `readout` says."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.inputs.window import Window
from igserve.runtime.models.model import Block


def read_out(logits: Floats, window: Window) -> Floats:
    if window.readout is None:
        return logits
    mean: Floats = logits[window.readout.positions[:, None], window.readout.outputs].mean(0)
    return mean


def pack_readouts(windows: Sequence[Window], blocks: Sequence[Block]) -> list[NDArray[Any]]:
    """For each token that is read: its row, its place in the pass, its outputs and its weight. Empty if none is."""
    rows = (window for window, block in zip(windows, blocks, strict=True) for _ in range(block.rows))
    columns, start = [], 0
    for row, window in enumerate(rows if windows[0].readout else ()):
        assert window.readout
        (positions, outputs), count = window.readout, len(window.readout.positions)
        columns.append((np.full(count, row), start + positions, outputs, np.full(count, 1 / count, np.float32)))
        start += len(window)
    return [np.concatenate(column) for column in zip(*columns, strict=True)]


def read_out_packed(logits: Tensor, row_count: int, readouts: Sequence[Tensor]) -> Tensor:
    if not readouts:
        return logits
    rows, places, outputs, weights = readouts
    weighted = logits.index_select(0, places).gather(1, outputs) * weights[:, None]
    return weighted.new_zeros(row_count, outputs.shape[1]).index_add(0, rows, weighted)
