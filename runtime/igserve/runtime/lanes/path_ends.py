"""The ends of many paths, packed for a pass in which each path may have several rows."""

from collections.abc import Sequence

import numpy as np

from igserve.runtime.arrays import Ints
from igserve.runtime.inputs.window import Window, pack
from igserve.runtime.models.model import Block


def pack_ends(
    windows: Sequence[Window], baselines: Sequence[Window], blocks: Sequence[Block]
) -> tuple[Ints, Ints, Ints]:
    """For each token of the blocks' rows, its place in the second array. That and the third are as `pack` gives them,
    with a further axis: (tokens of the paths, x b and m, ids)."""
    unstructured = [window.without_structure() for window in windows if window.xpaths]
    tokens, xpaths = pack([*windows, *baselines, *unstructured])
    ends = np.stack(np.split(tokens, 3 if unstructured else 2), axis=1)
    rows, lengths = np.array(blocks).T
    row_lengths, path_starts = lengths.repeat(rows), (lengths.cumsum() - lengths).repeat(rows)
    shifts = path_starts - (row_lengths.cumsum() - row_lengths)
    return np.arange(row_lengths.sum()) + shifts.repeat(row_lengths), ends, xpaths
