"""What is known so far about one path."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from igserve.runtime.arrays import Flags, Floats
from igserve.runtime.attribution import spline
from igserve.runtime.attribution.path import TOTAL, IntegrationPath, Sample

# Rules work in places from 0 to 1, which these map to alphas, so that even steps crowd where the model changes.
# From a baseline of tokens, it does so around the middle of the path; from zero, in the first tenth.
_CROWD_THE_MIDDLE = Polynomial([0, 1.8, -2.8, 2])
_CROWD_THE_START = Polynomial([0, 0.04, 0, 0, 0.96])


class Summary(NamedTuple):
    """The scores, errors and masses are weighted by the window's share."""

    places: Floats  # (points,), rising
    scores: Floats  # (channels, length)
    errors: Floats  # (points - 1,)
    masses: Floats  # (points,): the size of what each adds to the scores
    is_rounded: Flags  # (points,): whether it was computed in less than float32


class Curve:
    def __init__(self, path: IntegrationPath) -> None:
        self.path = path
        self.alpha_at = _CROWD_THE_START if path.baseline.zeroed else _CROWD_THE_MIDDLE
        self.evaluations = 0
        self.samples: dict[float, Sample] = {}  # by place
        self._rounded: set[float] = set()

    def add(self, places: Sequence[float], samples: Sequence[Sample], rounded: bool) -> None:
        """A sample replaces any earlier one at its place."""
        self.samples.update(zip(places, samples, strict=True))
        self._rounded = self._rounded.union(places) if rounded else self._rounded.difference(places)
        self.evaluations += len(samples)
        vars(self).pop("summary", None)

    @cached_property
    def summary(self) -> Summary:
        places, samples = zip(*sorted(self.samples.items()), strict=True)
        at = np.array(places)
        slopes = np.array([sample.slopes for sample in samples]) * self.alpha_at.deriv()(at)[:, None, None]
        weights, errors = spline.fit(at, np.array([sample.value for sample in samples]), slopes[:, TOTAL])
        weights, errors = weights * self.path.share, errors * self.path.share
        masses = np.abs(weights) * np.linalg.norm(slopes[:, TOTAL], axis=1)
        is_rounded = np.array([place in self._rounded for place in places])
        return Summary(at, np.einsum("p,pct->ct", weights, slopes), errors, masses, is_rounded)
