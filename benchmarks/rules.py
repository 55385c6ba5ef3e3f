"""Replays the adaptive rule on recorded integrands, in seconds and in float32."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from benchmarks.integrands import Integrand, sets_from_arguments
from benchmarks.peers import relative_error
from igserve.runtime.attribution.adaptive import NARROW, WIDE, AdaptiveRule, Pace
from igserve.runtime.attribution.path import TOTAL, IntegrationPath, Sample
from igserve.runtime.rpcs.explain_options import DEFAULT_MAX_STEPS, DEFAULT_TOLERANCE

HEADER = """| Inputs | Count | Evaluations a window | Passes | Error, median / worst | Within 2% | Estimate / error |
|---|---|---|---|---|---|---|"""


class Outcome(NamedTuple):
    evaluations: float
    passes: int
    error: float
    estimate: float


def table_row(name: str, outcomes: list[Outcome]) -> str:
    evaluations, passes, errors, estimates = np.transpose(outcomes)
    return (
        f"| {name} | {len(errors)} | {np.median(evaluations):.3g} | {np.median(passes):.0f} "
        f"| {np.median(errors):.1%} / {errors.max():.1%} | {(errors <= DEFAULT_TOLERANCE).sum()} "
        f"| {np.median(estimates / errors):.1f} |"
    )


def replay(integrand: Integrand, baseline: str, pace: Pace) -> Outcome:
    path = IntegrationPath(SimpleNamespace(zeroed=baseline == "zero"), window=None, target=None, share=1.0)
    rule = AdaptiveRule([path], DEFAULT_TOLERANCE, DEFAULT_MAX_STEPS, pace, mixed=False)
    evaluations = rounds = 0
    while round_ := rule.next_round():
        rounds += 1
        for points in round_.points:
            samples = map(Sample, integrand.values(points.alphas), integrand.slopes(points.alphas)[:, None])
            rule.record(points, list(samples), round_.precision)
            evaluations += len(points.alphas)
    integral = rule.integral()
    return Outcome(
        evaluations, rounds, relative_error(integral.scores[TOTAL], integrand.scores), integral.error_estimate
    )


def main() -> None:
    bench, sets = sets_from_arguments(__doc__, default_use="tune")
    for device, pace in ("CPU", NARROW), ("GPU", WIDE):
        print(f"\nAt a {device}'s pace, with a pass for each round\n\n{HEADER}")
        for input_set in sets:
            integrands = [Integrand(input_set.file(bench, index, 0)) for index in range(input_set.count)]
            print(table_row(input_set.name, [replay(each, input_set.baseline, pace) for each in integrands]))


if __name__ == "__main__":
    main()
