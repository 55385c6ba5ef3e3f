"""The secant rule: one backward pass for each interval of the path, through every operator's exact secant.

The pass that is differentiated also gives the prediction, so a page's predicted label is not known until its last
window has run. Each window takes the label that leads so far, and those that were wrong run again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.path import TOTAL
from igserve.runtime.attribution.rule import Integral, Round
from igserve.runtime.attribution.target import Target
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.window import Window
from igserve.v1 import explainer_pb2 as pb

REFUSED = "the secant rule is refused for this model"

_ROUNDING = {pb.PRECISION_FLOAT32: 1e-3, pb.PRECISION_MIXED: 0.015}  # the largest shortfall that it can explain
_LOGIT_SHARE = 0.05  # counts among the scores, as the logits are rounded too, however little there is to explain
_TOKENS_IN_A_ROUND = 1_000_000  # results are summed this often, so that memory does not grow with steps x windows


@dataclass(frozen=True, eq=False)
class Intervals:
    """Parts of the line from a window's baseline, at 0, to the window, at 1."""

    baseline: Window
    window: Window
    alphas: Floats  # (intervals, 2): where each starts and ends
    choose_target: Callable[[Floats], Floats]  # the logits at an interval's end to their weights in F


class Secant(NamedTuple):
    """One interval's result."""

    start_logits: Floats
    end_logits: Floats
    target: Floats
    scores: Floats  # (channels, length)

    def shortfall(self) -> float:
        """How far the scores are from adding up, as a share of their absolute sum. NaN if anything is not finite."""
        delta = self.scores[TOTAL].sum(dtype=float) - self.target @ (self.end_logits - self.start_logits)
        floor = _LOGIT_SHARE * max(1.0, np.abs(self.end_logits).max())
        return float(abs(delta) / (np.abs(self.scores[TOTAL]).sum() + floor))


def refusal_of(shortfall_at_export: float) -> str | None:
    adds_up = shortfall_at_export <= _ROUNDING[pb.PRECISION_FLOAT32]
    return None if adds_up else f"{REFUSED}, as its scores did not add up when it was exported"


@dataclass
class _Sum:
    """A window's intervals so far, from the input's end."""

    is_rounded: bool
    count: int = 0
    total: Secant | None = None  # all of them as one

    def add(self, secant: Secant) -> None:
        later = self.total or secant._replace(scores=np.zeros(secant.scores.shape))
        self.total = later._replace(start_logits=secant.start_logits, scores=later.scores + secant.scores)
        self.count += 1


class SecantRule:
    def __init__(
        self,
        baselines: Sequence[Window],
        windows: Sequence[Window],
        shares: Floats,
        target: Target,
        steps: int,
        precision: pb.Precision,
    ) -> None:
        self._baselines, self._windows, self._shares, self._target = baselines, windows, shares, target
        edges = np.linspace(1, 0, steps + 1)
        self._alphas = np.stack([edges[1:], edges[:-1]], axis=1)  # from the input's end, which gives the logits
        self._precision = precision
        self._logits_so_far: Floats | float = 0.0
        self._weights: Floats | None = None  # the target's, once the prediction is known
        self._sums = [_Sum(is_rounded=precision != pb.PRECISION_FLOAT32) for _ in windows]
        self._window_of: dict[Intervals, int] = {}  # of the round in progress
        self._evaluations = 0

    def next_round(self) -> Round[Intervals] | None:
        if self._weights is None and all(each.count for each in self._sums):
            self._settle_target()
        unfinished = [index for index, each in enumerate(self._sums) if self._steps_left(each)]
        if not unfinished:
            return None
        is_rounded = self._sums[unfinished[0]].is_rounded
        count = max(1, _TOKENS_IN_A_ROUND // (len(self._alphas) * len(self._windows[0])))
        chosen = [index for index in unfinished if self._sums[index].is_rounded == is_rounded][:count]
        self._window_of = {self._intervals(index): index for index in chosen}
        return Round(list(self._window_of), self._precision if is_rounded else pb.PRECISION_FLOAT32)

    def record(self, points: Intervals, samples: Sequence[Secant], precision: pb.Precision) -> None:
        own = self._sums[index := self._window_of[points]]
        self._evaluations += len(samples)
        for secant in samples:
            own.add(secant)
        if not own.total or own.count < len(self._alphas) or own.total.shortfall() <= _ROUNDING[precision]:
            return
        if not np.isfinite(own.total.end_logits).all():
            raise UnsupportedError("the model's logits are not finite for this input")
        if precision == pb.PRECISION_FLOAT32:
            raise UnsupportedError(
                f"the secant rule's scores miss their sum by {own.total.shortfall():.2%} here: use the adaptive rule"
            )
        self._sums[index] = _Sum(is_rounded=False)

    def has_answer(self) -> bool:
        return self._weights is not None and not any(map(self._steps_left, self._sums))

    def integral(self) -> Integral:
        scores = [share * total.scores for share, total in zip(self._shares, self._totals(), strict=True)]
        is_rounded = any(each.is_rounded for each in self._sums)
        return Integral(np.concatenate(scores, axis=1), self._precision if is_rounded else pb.PRECISION_FLOAT32)

    def end_logits(self) -> tuple[list[Floats], list[Floats]]:
        """Each window's, and each baseline's."""
        return [total.end_logits for total in self._totals()], [total.start_logits for total in self._totals()]

    def expected_evaluations(self) -> int:
        return self._evaluations + sum(len(self._alphas) - each.count for each in self._sums)

    def _totals(self) -> list[Secant]:
        return [each.total for each in self._sums if each.total]

    def _settle_target(self) -> None:
        logits = (self._shares[:, None] * self.end_logits()[0]).sum(0)
        self._target.label(logits)  # refuses a prediction that is set against itself
        self._weights = self._target.weights(logits)
        for index, total in enumerate(self._totals()):
            if not np.array_equal(total.target, self._weights):
                self._sums[index] = _Sum(self._sums[index].is_rounded)

    def _steps_left(self, own: _Sum) -> int:
        """Until the target is known, each window takes only its first interval."""
        return (1 if self._weights is None else len(self._alphas)) - own.count

    def _intervals(self, index: int) -> Intervals:
        own = self._sums[index]
        alphas = self._alphas[own.count : own.count + self._steps_left(own)]
        return Intervals(self._baselines[index], self._windows[index], alphas, partial(self._choose_target, index))

    def _choose_target(self, index: int, logits: Floats) -> Floats:
        """On the device's thread. A pass that is repeated counts twice, which can only make the guess worse."""
        if self._weights is not None:
            return self._weights
        self._logits_so_far = self._logits_so_far + self._shares[index] * logits
        return self._target.weights(self._logits_so_far)
