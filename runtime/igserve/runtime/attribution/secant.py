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


class SecantRule:
    def __init__(
        self,
        baselines: Sequence[Window],
        windows: Sequence[Window],
        shares: Floats,
        target_of: Callable[[Floats], Floats],
        steps: int,
        precision: pb.Precision,
    ) -> None:
        """`target_of` takes the whole input's logits."""
        self._baselines, self._windows, self._shares, self._target_of = baselines, windows, shares, target_of
        edges = np.linspace(1, 0, steps + 1)
        self._alphas = np.stack([edges[1:], edges[:-1]], axis=1)  # from the input's end, which gives the logits
        self._precision = precision
        self._logits_so_far: Floats | float = 0.0
        self._target: Floats | None = None
        self._done: dict[int, tuple[int, Secant]] = {}  # by window: the intervals so far, and all of them as one
        self._is_rounded = np.full(len(windows), precision != pb.PRECISION_FLOAT32)
        self._window_of: dict[Intervals, int] = {}  # of the round in progress
        self._evaluations = 0

    def next_round(self) -> Round[Intervals] | None:
        if self._target is None and len(self._done) == len(self._windows):
            self._target = self._target_of((self._shares[:, None] * self.end_logits()[0]).sum(0))
            self._done = {i: done for i, done in self._done.items() if np.array_equal(done[1].target, self._target)}
        unfinished = [index for index in range(len(self._windows)) if self._steps_left(index)]
        if not unfinished:
            return None
        is_rounded = self._is_rounded[unfinished[0]]
        count = max(1, _TOKENS_IN_A_ROUND // (len(self._alphas) * len(self._windows[0])))
        chosen = [index for index in unfinished if self._is_rounded[index] == is_rounded][:count]
        self._window_of = {self._intervals(index): index for index in chosen}
        return Round(list(self._window_of), self._precision if is_rounded else pb.PRECISION_FLOAT32)

    def record(self, points: Intervals, samples: Sequence[Secant], precision: pb.Precision) -> None:
        index = self._window_of[points]
        self._evaluations += len(samples)
        for secant in samples:
            count, later = self._done.get(index, (0, secant._replace(scores=np.zeros(secant.scores.shape))))
            self._done[index] = (
                count + 1,
                later._replace(start_logits=secant.start_logits, scores=later.scores + secant.scores),
            )
        count, total = self._done.get(index, (0, None))
        if total is None or count < len(self._alphas) or total.shortfall() <= _ROUNDING[precision]:
            return
        if not np.isfinite(total.end_logits).all():
            raise UnsupportedError("the model's logits are not finite for this input")
        if precision == pb.PRECISION_FLOAT32:
            raise UnsupportedError(
                f"the secant rule's scores miss their sum by {total.shortfall():.2%} here: use the adaptive rule"
            )
        self._is_rounded[index] = False
        del self._done[index]

    def has_answer(self) -> bool:
        return self._target is not None and not any(map(self._steps_left, range(len(self._windows))))

    def integral(self) -> Integral:
        scores = [share * self._done[index][1].scores for index, share in enumerate(self._shares)]
        return Integral(
            np.concatenate(scores, axis=1), self._precision if self._is_rounded.any() else pb.PRECISION_FLOAT32
        )

    def end_logits(self) -> tuple[list[Floats], list[Floats]]:
        """Each window's, and each baseline's."""
        totals = [self._done[index][1] for index in range(len(self._windows))]
        return [total.end_logits for total in totals], [total.start_logits for total in totals]

    def expected_evaluations(self) -> int:
        done = sum(count for count, _ in self._done.values())
        return self._evaluations + len(self._alphas) * len(self._windows) - done

    def _steps_left(self, index: int) -> int:
        """Until the target is known, each window takes only its first interval."""
        return (1 if self._target is None else len(self._alphas)) - self._done.get(index, (0,))[0]

    def _intervals(self, index: int) -> Intervals:
        alphas = self._alphas[self._done.get(index, (0,))[0] :][: self._steps_left(index)]
        return Intervals(self._baselines[index], self._windows[index], alphas, partial(self._choose_target, index))

    def _choose_target(self, index: int, logits: Floats) -> Floats:
        """On the device's thread. A pass that is repeated counts twice, which can only make the guess worse."""
        if self._target is not None:
            return self._target
        self._logits_so_far = self._logits_so_far + self._shares[index] * logits
        return self._target_of(self._logits_so_far)
