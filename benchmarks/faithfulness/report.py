"""The tables and the plot. Each method is set against the secant rule on the inputs that both have."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import sem

from benchmarks.faithfulness.methods import RANDOM, SECANT


class Result(NamedTuple):
    drop: float
    sufficiency: float
    seconds: float


Results = Mapping[str, Sequence[Result]]  # by method, in the inputs' order


class _Summary(NamedTuple):
    means: Result
    gaps: Result  # from the secant rule
    errors: Result  # the gaps' standard errors
    seconds: float  # the median


def _summarise(results: Results, method: str) -> _Summary:
    own = np.array(results[method])
    gaps = own - results[SECANT][: len(own)]
    return _Summary(Result(*own.mean(0)), Result(*gaps.mean(0)), Result(*sem(gaps)), np.median(Result(*own.T).seconds))


def table(results: Results) -> str:
    lines = ["| Method | Inputs | Drop | Less secant's | Sufficiency | Less secant's | Seconds |", "|---" * 7 + "|"]
    for method, own in results.items():
        means, gaps, errors, seconds = _summarise(results, method)
        cells = [method, str(len(own))]
        for mean, gap, error in list(zip(means, gaps, errors, strict=True))[:2]:
            cells += [f"{mean:.2f}", "" if method == SECANT else f"{gap:+.3f} ± {error:.3f}"]
        lines.append(f"| {' | '.join(cells)} | {'' if method == RANDOM else f'{seconds:.3g}'} |")
    return "\n".join(lines)


def plot(sets: Mapping[str, Results], file: Path) -> None:
    figure = Figure((3 * len(sets), 3.6), layout="constrained")
    for axes, (name, results) in zip(figure.subplots(1, len(sets), squeeze=False)[0], sets.items(), strict=True):
        for method, marker in zip(results, "*osv^D_", strict=True):
            _, gaps, errors, seconds = _summarise(results, method)
            if method == RANDOM:
                axes.axhline(gaps.drop, color="grey", linestyle=":", label=method)
            else:
                size = 14 if method == SECANT else 6
                axes.errorbar(seconds, gaps.drop, errors.drop, fmt=marker, markersize=size, label=method)
        axes.set(title=name, xscale="log", xlabel="Seconds for an input")
        axes.grid(color="0.92")
    figure.supylabel("Drop on deletion,\nless the secant rule's", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False)
    figure.savefig(file, dpi=110)
