"""Quadrature on uneven points, with an error for each interval.

The slopes rise and fall through sharp peaks, on which a spline rings. Their size on a log scale, and their direction,
are both far smoother, so each gets a spline of its own. F is known at every point, which tells how much each interval's
integral must add up to: a shortfall is both evidence of error and a hint of which tokens it belongs to.

The constants were fitted on recorded integrands; `python -m benchmarks.rules` scores a change to them in seconds.
"""

from typing import NamedTuple

import numpy as np

from igserve.runtime.arrays import Floats

_ENVELOPE_FLOOR = 0.7  # times the mean size; keeps the logarithm calm where the slopes pass through zero
_ENVELOPE_OVERSHOOT = 2.0  # on the log scale, above an interval's higher end
_LEVEL_WEIGHT = 0.05  # of the slopes themselves as a guess at the error's direction, beside their curvature
_SHRINKAGE = 0.25  # distrusts a direction whose tokens nearly cancel, as F says little about it
_ERROR_PER_SHORTFALL, _ERROR_PER_CURVATURE, _ERROR_PER_CURVATURE_CHANGE = 1.05, 0.21, 0.42
_LEAST_SPREAD = 0.25  # a shortfall may be one token's narrow spike, however evenly the tokens move elsewhere
_TINY = 1e-100

_nodes, _weights = np.polynomial.legendre.leggauss(4)
_INNER, _INNER_WEIGHTS = (_nodes[:, None] + 1) / 2, _weights / 2  # within an interval


class Fit(NamedTuple):
    weights: Floats  # (points,): the integral is their product with the slopes
    errors: Floats  # (points - 1,): each interval's estimated L2 error


def fit(places: Floats, values: Floats, slopes: Floats) -> Fit:
    """`places` rise from 0 to 1, `values` are F there, and `slopes` are (points, tokens).

    Everything is linear in the slopes, so each quantity is held as rows of coefficients, one for each point.
    """
    widths, identity = np.diff(places), np.eye(len(places))
    curvature = _natural_spline_curvature(widths)
    basis = _spline_basis(widths, curvature)  # (intervals, inner, points)

    sizes = _norm(slopes)
    envelope = sizes + _ENVELOPE_FLOOR * (widths @ (sizes[:-1] + sizes[1:]) / 2) + _TINY
    logs = np.log(envelope)
    ceilings = np.maximum(logs[:-1], logs[1:]) + _ENVELOPE_OVERSHOOT
    masses = np.exp(np.minimum(basis @ logs, ceilings[:, None])) * _INNER_WEIGHTS * widths[:, None]
    integrals = np.einsum("iq,iqp->ip", masses, basis) / envelope  # (intervals, points)
    shortfalls = np.diff(values) - integrals @ slopes.sum(1)

    # The directions that an interval's error is likely to have: what curvature adds at each end, and the ends' slopes.
    bend = widths[:, None] ** 2 / 24
    shapes = bend * curvature[:-1], bend * curvature[1:], _LEVEL_WEIGHT * identity[:-1], _LEVEL_WEIGHT * identity[1:]
    guesses = np.stack(shapes) * masses.sum(1)[:, None] / envelope  # (4, intervals, points)
    directions = guesses @ slopes  # (4, intervals, tokens)
    sums, energy = directions.sum(2), np.square(directions).sum((0, 2))

    # A ridge regression of the shortfall on those directions.
    variance = np.square(sums).sum(0) + _SHRINKAGE * energy + _TINY
    corrections = np.einsum("gi,gip->p", sums * shortfalls / variance, guesses)
    symptoms = [
        _ERROR_PER_SHORTFALL * shortfalls * np.sqrt(np.maximum(energy / variance, _LEAST_SPREAD)),
        _ERROR_PER_CURVATURE * _norm(directions[0] + directions[1]),
        _ERROR_PER_CURVATURE_CHANGE * _norm(directions[0] - directions[1]),
    ]
    return Fit(integrals.sum(0) + corrections, _norm(np.stack(symptoms, axis=1)))


def _norm(vectors: Floats) -> Floats:
    norms: Floats = np.linalg.norm(vectors, axis=-1)
    return norms


def _natural_spline_curvature(widths: Floats) -> Floats:
    """(points, points): values to second derivatives."""
    secants = np.diff(np.eye(len(widths) + 1), axis=0) / widths[:, None]
    system = np.diag((widths[:-1] + widths[1:]) / 3) + np.diag(widths[1:-1] / 6, 1) + np.diag(widths[1:-1] / 6, -1)
    return np.pad(np.linalg.solve(system, np.diff(secants, axis=0)), ((1, 1), (0, 0)))


def _spline_basis(widths: Floats, curvature: Floats) -> Floats:
    """Values at the points to values inside each interval."""
    identity, right, left = np.eye(len(curvature)), _INNER, 1 - _INNER
    straight = left * identity[:-1, None] + right * identity[1:, None]
    bent = (left**3 - left) * curvature[:-1, None] + (right**3 - right) * curvature[1:, None]
    basis: Floats = straight + bent * widths[:, None, None] ** 2 / 6
    return basis
