"""Integration with a fixed rule, whose points are all known up front."""

from collections.abc import Sequence

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.path import IntegrationPath, Points, Sample
from igserve.runtime.attribution.quadrature import points_and_weights
from igserve.runtime.attribution.rule import Integral, Round
from igserve.v1 import explainer_pb2 as pb

_TOKENS_IN_A_ROUND = 1_000_000  # slopes are summed this often, so that memory does not grow with steps x windows


class FixedRule:
    def __init__(self, paths: Sequence[IntegrationPath], rule: pb.Rule, steps: int, precision: pb.Precision) -> None:
        self._paths, self._precision = paths, precision
        self._alphas, self._weights = points_and_weights(rule, steps)
        self._scores: list[Floats] = []  # of the paths that are done

    def next_round(self) -> Round[Points] | None:
        count = max(1, _TOKENS_IN_A_ROUND // (len(self._alphas) * len(self._paths[0].window)))
        paths = self._paths[len(self._scores) :][:count]
        return Round([Points(path, self._alphas) for path in paths], self._precision) if paths else None

    def record(self, points: Points, samples: Sequence[Sample], precision: pb.Precision) -> None:
        if len(samples) == len(self._alphas):
            slopes = [sample.slopes for sample in samples]
            self._scores.append(points.path.share * np.einsum("s,sct->ct", self._weights, slopes))

    def has_answer(self) -> bool:
        return len(self._scores) == len(self._paths)

    def integral(self) -> Integral:
        return Integral(np.concatenate(self._scores, axis=1), self._precision)

    def expected_evaluations(self) -> int:
        return len(self._alphas) * len(self._paths)
