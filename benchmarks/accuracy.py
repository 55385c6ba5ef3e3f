"""`make accuracy`: default answers from a real server, against the recorded references."""

from collections.abc import Callable

import numpy as np
from scipy.special import roots_legendre

from benchmarks.integrands import Integrand, sets_from_arguments
from benchmarks.peers import relative_error
from benchmarks.rules import HEADER, Outcome, table_row
from benchmarks.server import running_server
from igserve.client import Client, Explanation

_CAPTUM_STEPS = np.unique(np.geomspace(5, 5000, 142).round().astype(int))  # 5% apart


def unit_scorer(explanation: Explanation) -> Callable[[list[np.ndarray]], np.ndarray]:
    """From each window's token scores to what is compared: those, or for a page of several windows its nodes'."""
    counts = np.array([window.token_count for window in explanation.prediction.windows]) - 2
    nodes = np.array([-1 if token.node is None else token.node for token in explanation.tokens])

    def score(windows: list[np.ndarray]) -> np.ndarray:
        tokens = np.concatenate([share * own for share, own in zip(counts / counts.sum(), windows, strict=True)])
        return tokens if len(windows) == 1 else np.bincount(nodes + 1, tokens)[1:]

    return score


def gauss_legendre_error(integrands: list[Integrand], score: Callable, steps: int) -> float:
    nodes, weights = roots_legendre(steps)
    scores = score([weights / 2 @ integrand.slopes((nodes + 1) / 2) for integrand in integrands])
    return relative_error(scores, score([integrand.scores for integrand in integrands]))


def main() -> None:
    bench, sets = sets_from_arguments(__doc__, default_use="test")
    notes = []
    print(HEADER)
    for input_set in sets:
        outcomes, answers, captum_errors, captum_steps = [], [], [], []
        with running_server(input_set.bundle(bench)) as server, Client(server.address) as client:
            for index, item in enumerate(input_set.inputs(bench)):
                windows = input_set.max_windows
                e = client.explain(item, baseline=input_set.baseline, max_windows=windows, levels=["token"])
                integrands = [Integrand(input_set.file(bench, index, window)) for window in range(windows)]
                score = unit_scorer(e)
                tokens = np.array([token.score for token in e.tokens])
                ours = tokens if windows == 1 else score(np.split(tokens * windows, windows))
                error = relative_error(ours, score([integrand.scores for integrand in integrands]))
                answers.append(e)
                outcomes.append(Outcome(e.evaluations / windows, e.passes, error, e.error_estimate))
                captum_errors.append(gauss_legendre_error(integrands, score, 50))
                enough = (n for n in _CAPTUM_STEPS if gauss_legendre_error(integrands, score, n) <= error)
                captum_steps.append(next(enough, _CAPTUM_STEPS[-1]))
        print(table_row(input_set.name, outcomes), flush=True)
        converged, mixed = sum(e.converged for e in answers), sum(e.precision == "mixed" for e in answers)
        notes.append(
            f"| {input_set.name} | {converged} | {mixed} "
            f"| {np.median(captum_errors):.1%} / {max(captum_errors):.1%} | {np.median(captum_steps):.0f} |"
        )
    print("\n| Inputs | Converged | In mixed precision | Captum's error at 50 steps | Its fewest steps for our error |")
    print("|---|---|---|---|---|", *notes, sep="\n")


if __name__ == "__main__":
    main()
