"""Fixed rules: points in [0, 1], and weights that sum to 1."""

from functools import lru_cache

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.v1 import explainer_pb2 as pb

_RIEMANN_OFFSETS = {pb.RULE_RIEMANN_LEFT: 0.0, pb.RULE_RIEMANN_MIDDLE: 0.5, pb.RULE_RIEMANN_RIGHT: 1.0}


@lru_cache(maxsize=32)
def points_and_weights(rule: pb.Rule, steps: int) -> tuple[Floats, Floats]:
    if rule == pb.RULE_GAUSS_LEGENDRE:
        points, weights = np.polynomial.legendre.leggauss(steps)
        return (points + 1) / 2, weights / 2
    if rule == pb.RULE_RIEMANN_TRAPEZOID:
        weights = np.full(steps, 1 / (steps - 1))
        weights[[0, -1]] /= 2
        return np.linspace(0, 1, steps), weights
    return (np.arange(steps) + _RIEMANN_OFFSETS[rule]) / steps, np.full(steps, 1 / steps)
