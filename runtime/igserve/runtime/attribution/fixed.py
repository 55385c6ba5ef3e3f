"""Integration with a fixed rule, whose points are all known up front."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.path import Path, Points, Sample
from igserve.runtime.scheduler import Lane, Run, Scheduler

_TOKENS_IN_FLIGHT = 1_000_000  # slopes are summed this often, so that memory does not grow with steps x windows


class Integral(NamedTuple):
    scores: list[Floats]  # for each path, (length,)
    evaluations: int
    passes: int


async def integrate_fixed(
    scheduler: Scheduler, lane: Lane[Points, Sample], paths: Sequence[Path], alphas: Floats, weights: Floats
) -> Integral:
    steps = len(alphas)
    group_size = max(1, _TOKENS_IN_FLIGHT // (steps * len(paths[0].window)))
    scores, passes = [], 0
    for first in range(0, len(paths), group_size):
        runs = [Run(Points(path, alphas), steps, len(path.window)) for path in paths[first : first + group_size]]
        finished = await scheduler.run(lane, runs)
        passes += finished.passes
        for start in range(0, len(finished.rows), steps):
            slopes = [sample.slopes for sample in finished.rows[start : start + steps]]
            scores.append(np.einsum("s,st->t", weights, slopes))
    return Integral(scores, steps * len(paths), passes)
