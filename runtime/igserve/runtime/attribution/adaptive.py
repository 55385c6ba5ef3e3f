"""The adaptive rule: a coarse grid, then round by round the worst intervals of all windows are halved.

The error that it keeps under the tolerance has two parts. Quadrature error falls with more points. Rounding error,
from half-precision products, does not: a few probes measure it, and if it is too large the rule steps up to float32.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.curve import Curve
from igserve.runtime.attribution.path import TOTAL, IntegrationPath, Points, Sample
from igserve.runtime.attribution.rule import Integral, Round
from igserve.v1 import explainer_pb2 as pb

FEWEST_STEPS = 5  # that give an answer
_GREED = 0.9  # the part of the excess squared error whose intervals a round halves
_NARROWEST_INTERVAL = 1e-5  # below this, float32 cannot tell the ends apart
_USUAL_ROUNDING = 0.004  # of a point's slopes in mixed precision; assumed until it is measured
_ROUNDING_SURVIVAL = 0.6  # the points' rounding errors partly cancel
_ROUNDING_ALLOWANCE = 0.5  # of the tolerance
_MOST_PROBES = 3


class Pace(NamedTuple):
    first_points: int
    fewest_splits: int  # in a round


NARROW = Pace(first_points=17, fewest_splits=2)  # for a CPU, where time goes with rows
WIDE = Pace(first_points=33, fewest_splits=16)  # for a GPU, where it goes with passes


class _Errors(NamedTuple):
    """Absolute, as L2 norms over all token scores."""

    quadrature: float
    rounding: float
    allowed: float

    @property
    def total(self) -> float:
        return math.hypot(self.quadrature, self.rounding)


class _Candidate(NamedTuple):
    """A point that a round might compute, and how much of the error it stands for."""

    stake: float
    curve: Curve
    place: float


class AdaptiveRule:
    def __init__(
        self,
        paths: Sequence[IntegrationPath],
        tolerance: float,
        max_steps: int,
        pace: Pace,
        mixed: bool,
        reported: Callable[[Floats], Floats] = lambda scores: scores,
    ) -> None:
        """The tolerance is a share of the scores as they are `reported`, where those of two paths may cancel."""
        self._reported = reported
        self._curves = {path: Curve(path) for path in paths}
        self._tolerance, self._max_steps, self._pace = tolerance, max_steps, pace
        starts_mixed = mixed and tolerance * _ROUNDING_ALLOWANCE > _USUAL_ROUNDING
        self._precision = pb.PRECISION_MIXED if starts_mixed else pb.PRECISION_FLOAT32
        self._places: dict[Points, list[float]] = {}  # of the round in progress
        self._probes_due = min(len(paths), _MOST_PROBES) if starts_mixed else 0
        self._rounding_seen = self._slopes_probed = 0.0

    def next_round(self) -> Round[Points] | None:
        if not self.has_answer():
            return self._first_round()
        if self._probes_due and (probes := self._weightiest(self._midpoints()[0], 0, self._probes_due)):
            self._probes_due = 0
            return self._round(probes, pb.PRECISION_FLOAT32)._replace(is_probe=True)
        errors = self._errors()
        allowance = errors.allowed * _ROUNDING_ALLOWANCE
        if errors.rounding > allowance:
            self._precision = pb.PRECISION_FLOAT32
        goal = errors.allowed**2 - min(errors.rounding, allowance) ** 2
        if splits := self._splits(goal):
            return self._round(splits, self._precision)
        if repeats := self._repeats(errors, allowance):
            return self._round(repeats, pb.PRECISION_FLOAT32)
        return None

    def record(self, points: Points, samples: Sequence[Sample], precision: pb.Precision) -> None:
        for _, slopes, rounded_slopes in samples:
            if rounded_slopes is not None:
                self._rounding_seen += float(np.linalg.norm(rounded_slopes[TOTAL] - slopes[TOTAL]))
                self._slopes_probed += float(np.linalg.norm(slopes[TOTAL]))
        places = self._places.pop(points)[: len(samples)]
        self._curves[points.path].add(places, samples, rounded=precision != pb.PRECISION_FLOAT32)

    def has_answer(self) -> bool:
        return all(len(curve.samples) >= FEWEST_STEPS for curve in self._curves.values())

    def integral(self) -> Integral:
        summaries = [curve.summary for curve in self._curves.values()]
        scores = np.concatenate([summary.scores for summary in summaries], axis=1)
        is_rounded = any(summary.is_rounded.any() for summary in summaries)
        estimate = self._estimate()
        # Fewer points than the first round's can step over a whole peak, and the estimate would not know.
        has_grid = all(len(summary.places) >= NARROW.first_points for summary in summaries)
        precision = pb.PRECISION_MIXED if is_rounded else pb.PRECISION_FLOAT32
        return Integral(scores, precision, estimate, converged=has_grid and estimate <= self._tolerance)

    def expected_evaluations(self) -> int:
        if not self.has_answer():
            return min(2 * self._pace.first_points, self._max_steps) * len(self._curves)
        # The error falls about as the cube of the points.
        growth = max(1.0, self._estimate() / self._tolerance) ** (1 / 3)
        done = sum(curve.evaluations for curve in self._curves.values())
        return round(min(done * growth, self._max_steps * len(self._curves)))

    def _estimate(self) -> float:
        errors = self._errors()
        return errors.total / errors.allowed * self._tolerance if errors.allowed else float(errors.total > 0)

    def _errors(self) -> _Errors:
        summaries = [curve.summary for curve in self._curves.values()]
        rate = self._rounding_seen / self._slopes_probed if self._slopes_probed else _USUAL_ROUNDING
        rounded_mass = _joint_norm([np.array([s.masses[s.is_rounded].sum()]) for s in summaries])
        return _Errors(
            quadrature=_joint_norm([summary.errors for summary in summaries]),
            rounding=_ROUNDING_SURVIVAL * rate * rounded_mass,
            allowed=self._tolerance * _joint_norm([self._reported(np.hstack([s.scores for s in summaries]))[TOTAL]]),
        )

    def _first_round(self) -> Round[Points]:
        """A few points of every window come first, so that a round which a deadline cuts short has an answer."""
        grid = np.linspace(0, 1, min(self._pace.first_points, self._max_steps))
        coarse = np.linspace(0, len(grid) - 1, FEWEST_STEPS).round().astype(int)
        stages = [stage.tolist() for stage in (grid[coarse], np.delete(grid, coarse)) if len(stage)]
        points = [self._points(curve, stage) for stage in stages for curve in self._curves.values()]
        return Round(points, self._precision)

    def _midpoints(self) -> tuple[list[_Candidate], float]:
        """Of the intervals that can be halved, each staking its squared error; and the squared error of the rest."""
        candidates, beyond_help = [], 0.0
        for curve in self._curves.values():
            places, errors = curve.summary.places.tolist(), curve.summary.errors.tolist()
            for start, end, error in zip(places, places[1:], errors, strict=False):
                if curve.evaluations < self._max_steps and end - start > _NARROWEST_INTERVAL:
                    candidates.append(_Candidate(error**2, curve, (start + end) / 2))
                else:
                    beyond_help += error**2
        return candidates, beyond_help

    def _splits(self, goal: float) -> list[_Candidate]:
        """The midpoints that should bring the squared quadrature error down to `goal`."""
        candidates, beyond_help = self._midpoints()
        reducible = sum(candidate.stake for candidate in candidates)
        # Where the goal is out of reach, the other intervals still get a fair standard and no stricter.
        excess = reducible - (goal - beyond_help if goal > beyond_help else goal)
        return self._weightiest(candidates, _GREED * excess, self._pace.fewest_splits) if excess > 0 else []

    def _repeats(self, errors: _Errors, allowance: float) -> list[_Candidate]:
        """Rounded points to compute again, where rounding is what keeps the answer over the tolerance."""
        if errors.total <= errors.allowed or errors.rounding <= allowance:
            return []
        candidates = []
        for curve in self._curves.values():
            places, _, _, masses, is_rounded = curve.summary
            candidates += [_Candidate(masses[index], curve, places[index]) for index in np.flatnonzero(is_rounded)]
        excess = sum(candidate.stake for candidate in candidates) * (1 - allowance / errors.rounding)
        return self._weightiest(candidates, excess, self._pace.fewest_splits)

    def _weightiest(self, candidates: list[_Candidate], stake: float, fewest: int) -> list[_Candidate]:
        """Enough of them to add up to `stake`, within each window's `max_steps`."""
        room = {curve: self._max_steps - curve.evaluations for curve in self._curves.values()}
        chosen: list[_Candidate] = []
        for candidate in sorted(candidates, key=lambda candidate: -candidate.stake):
            if stake <= 0 and len(chosen) >= fewest:
                break
            if room[candidate.curve] > 0:
                room[candidate.curve] -= 1
                stake -= candidate.stake
                chosen.append(candidate)
        return chosen

    def _round(self, candidates: list[_Candidate], precision: pb.Precision) -> Round[Points]:
        places: dict[Curve, list[float]] = {}
        for candidate in candidates:
            places.setdefault(candidate.curve, []).append(candidate.place)
        return Round([self._points(curve, own) for curve, own in places.items()], precision)

    def _points(self, curve: Curve, places: list[float]) -> Points:
        points = Points(curve.path, curve.alpha_at(np.array(places)))
        self._places[points] = places
        return points


def _joint_norm(arrays: list[Floats]) -> float:
    return math.sqrt(sum(float(np.square(array).sum()) for array in arrays))
