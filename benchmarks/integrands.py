"""Records dense float32 integrands, once and resumably: the references for `rules` and `accuracy`.

The points are chosen by adaptive Simpson's rule, which shares nothing with the rule that they judge.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from benchmarks.data import DEBERTA, Workbench
from igserve.client import Input
from igserve.client.inputs import to_message
from igserve.export.description import Policy
from igserve.runtime.attribution import path as paths
from igserve.runtime.bundle.files import Bundle
from igserve.runtime.scheduling.scheduler import Rows
from igserve.runtime.served import ServedModel
from igserve.runtime.settings import Settings
from igserve.v1 import explainer_pb2 as pb

MODELS = {"bert": "bert-nli", "mini": "cross-encoder/nli-MiniLM2-L6-H768", "page": "markuplm-pages"}
MODELS |= {"long": MODELS["page"], "deberta": DEBERTA}
_TOLERANCE = 0.005  # on a sum of bounds, each some ten times its panel's error
_MOST_POINTS = 700


class InputSet(NamedTuple):
    """`page` is a page's first 128 tokens, and `long` its first three windows."""

    use: str  # tune or test
    kind: str
    baseline: str
    count: int
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.use}-{self.kind}-{self.baseline}"

    @property
    def max_windows(self) -> int:
        return 3 if self.kind == "long" else 1

    def bundle(self, bench: Workbench) -> Path:
        if self.kind == "page":
            return bench.bundle(MODELS["page"], "-128", policy=Policy(max_length=128))
        return bench.bundle(MODELS[self.kind])

    def inputs(self, bench: Workbench) -> list[Input]:
        if self.kind in ("page", "long"):
            return bench.pages("train" if self.use == "tune" else "test", self.count, self.seed)
        return bench.pairs("dev" if self.use == "tune" else "test", self.count, self.seed)

    def file(self, bench: Workbench, index: int, window: int) -> Path:
        return bench.work / "integrands" / f"{self.name}-{index:03}-{window}.npz"


SETS = [
    InputSet("tune", "bert", "mask", 100),
    InputSet("tune", "mini", "mask", 100, seed=1),
    InputSet("tune", "page", "mask", 36),
    InputSet("tune", "bert", "zero", 20),
    InputSet("tune", "page", "zero", 4),
    InputSet("test", "bert", "mask", 60),
    InputSet("test", "mini", "mask", 40, seed=1),
    InputSet("test", "deberta", "mask", 20, seed=1),
    InputSet("test", "page", "mask", 12),
    InputSet("test", "long", "mask", 1, seed=2),
    InputSet("test", "bert", "zero", 15),
    InputSet("test", "page", "zero", 3),
]


class Integrand:
    """One window's recording, which stands in for the model at any alpha."""

    def __init__(self, file: Path) -> None:
        with np.load(file) as arrays:
            alphas, values, slopes = arrays["alphas"], arrays["values"], arrays["slopes"].astype(float)
        self.slopes = CubicSpline(alphas, slopes)
        self.values = CubicHermiteSpline(alphas, values, slopes.sum(1))
        self.scores = self.slopes.integrate(0, 1)


def record(bench: Workbench, input_set: InputSet) -> None:
    inputs, last_window = input_set.inputs(bench), input_set.max_windows - 1
    if not (todo := [i for i in range(len(inputs)) if not input_set.file(bench, i, last_window).exists()]):
        return
    model = ServedModel(Bundle.open(input_set.bundle(bench)), Settings())
    baseline = pb.Baseline.Value(f"BASELINE_{input_set.baseline.upper()}")
    for index in todo:
        reading = model.reader.read(to_message(inputs[index]), pb.ReadOptions(max_windows=input_set.max_windows))
        logits = reading.window_shares @ model.forward_lane().compute([Rows(w, 1, len(w)) for w in reading.windows])
        for number, window in enumerate(reading.windows):
            start = paths.baseline_of(window, baseline, model.manifest.inputs.special)
            arrays = _sample_densely(
                _evaluator(model, paths.IntegrationPath(start, window, 1.0 * (logits == logits.max()), 1))
            )
            file = input_set.file(bench, index, number)
            file.parent.mkdir(parents=True, exist_ok=True)
            np.savez(partial := file.with_name("partial.npz"), **arrays)
            partial.rename(file)
            print(f"{file.name}: {len(arrays['alphas'])} points", flush=True)


def _evaluator(model: ServedModel, path: paths.IntegrationPath) -> Callable[[list[float]], list[paths.Sample]]:
    lane = model.gradient_lanes[pb.PRECISION_FLOAT32]
    rows = max(1, lane.token_budget // len(path.window))

    def evaluate(alphas: list[float]) -> list[paths.Sample]:
        points = paths.Points(path, np.array(alphas))
        starts = range(0, len(alphas), rows)
        passes = [[Rows(points, min(rows, len(alphas) - start), len(path.window), start)] for start in starts]
        return [sample for batch in passes for sample in lane.compute(batch)]

    return evaluate


def _sample_densely(evaluate: Callable[[list[float]], list[paths.Sample]]) -> dict[str, np.ndarray]:
    samples: dict[float, paths.Sample] = {}
    edges = np.linspace(0, 1, 17)
    while True:
        panels = np.linspace(edges[:-1], edges[1:], 5, axis=1)  # (panels, 5)
        missing = sorted(set(panels.flat) - samples.keys())
        samples.update(zip(missing, evaluate(missing), strict=True))
        slopes = np.array([[samples[alpha].slopes[paths.TOTAL] for alpha in panel] for panel in panels], float)
        widths = np.diff(edges)[:, None]
        coarse, fine = widths / 6 * ([1, 0, 4, 0, 1] @ slopes), widths / 12 * ([1, 4, 2, 4, 1] @ slopes)
        shortfalls = np.diff([samples[edge].value for edge in edges]) - fine.sum(1)
        errors = (np.linalg.norm(fine - coarse, axis=1) + np.abs(shortfalls)) / np.linalg.norm(fine.sum(0))
        if errors.sum() < _TOLERANCE or len(samples) > _MOST_POINTS:
            alphas = sorted(samples)
            values, slopes, _ = zip(*(samples[alpha] for alpha in alphas), strict=True)
            return {"alphas": np.array(alphas), "values": np.array(values), "slopes": np.array(slopes)[:, paths.TOTAL]}
        edges = np.union1d(edges, panels[errors >= errors.max() / 3, 2])


def sets_from_arguments(description: str, default_use: str) -> tuple[Workbench, list[InputSet]]:
    """Records whatever the chosen sets still lack."""
    parser = argparse.ArgumentParser(description=description)
    Workbench.add_arguments(parser)
    parser.add_argument("--sets", default=default_use, help="the start of their names (default: %(default)r)")
    arguments = parser.parse_args()
    bench = Workbench.from_arguments(arguments)
    chosen = [input_set for input_set in SETS if input_set.name.startswith(arguments.sets)]
    for input_set in chosen:
        record(bench, input_set)
    return bench, chosen


if __name__ == "__main__":
    sets_from_arguments(__doc__, default_use="")
