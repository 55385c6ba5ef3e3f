"""Checks a new bundle against transformers: from raw input to logits on each backend, and the gradient."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from igserve.export.errors import ExportError, MismatchError
from igserve.export.oracle import Ids, Oracle, logit_scale
from igserve.export.samples import Sample
from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.path import TOTAL, IntegrationPath, Points, baseline_of
from igserve.runtime.attribution.secant import Intervals, refusal_of
from igserve.runtime.backends.backend import Backend, open_backend
from igserve.runtime.backends.padded import PaddedBackend
from igserve.runtime.bundle.files import TOKENIZER
from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.window import ID_NAMES, Window
from igserve.runtime.lanes.gradients import GradientLane
from igserve.runtime.lanes.secants import KeptBaseline, SecantLane
from igserve.runtime.models.loading import load_model
from igserve.runtime.models.precision import Dtypes
from igserve.runtime.scheduling.scheduler import Rows
from igserve.runtime.tasks.choice import task_for, with_one_row_of_logits
from igserve.v1 import explainer_pb2 as pb

log = logging.getLogger(__name__)

TOLERANCE = 1e-3
_BATCH_SIZE = 3  # not the size that the graphs were traced with
_LONGEST_COMPUTED = 600  # tokens of a window; a long context's whole would take minutes, and gigabytes
_GRADIENT_TOLERANCE, _GRADIENT_ALPHA = 5e-3, 0.9


class Case(NamedTuple):
    """A window, and what transformers gives for it."""

    name: str
    window: Window
    ids: Ids
    hidden: Floats
    logits: Floats


def check_inputs(reader: Reader, oracle: Oracle, sample: Sample) -> list[Case]:
    """Compares the ids of every window. The first and the last go on to the graphs."""
    try:
        windows = reader.read(sample.input, pb.ReadOptions(truncate=True)).windows
    except InvalidInputError as error:
        raise ExportError(f"cannot check {sample.name}: {error}") from error
    if (expected := oracle.windows(sample.input)) is None:
        log.info("%r spells a control token, which stays text, so its ids are not compared", sample.name)
        expected = [dict(zip(ID_NAMES, window.model_inputs(), strict=False)) for window in windows]
    if len(windows) != len(expected) or not all(map(_same_ids, windows, expected)):
        raise ExportError(f"igserve and the checkpoint's own tokenizer make different model inputs of {sample.name}")
    cases = []
    for index in sorted({0, len(windows) - 1}):
        ids = {name: each[:_LONGEST_COMPUTED] for name, each in expected[index].items()}
        cases.append(Case(sample.name, windows[index].first(_LONGEST_COMPUTED), ids, *oracle.outputs(ids)))
    return cases


class Parity:
    def __init__(self, folder: Path, manifest: Manifest, cases: Sequence[Case]) -> None:
        self._folder, self._manifest = folder, manifest
        self._cases = sorted(cases, key=lambda case: len(case.window))  # batches of mixed lengths, and little padding
        self._model = load_model(manifest, self._read, torch.device("cpu"))

    def of_backend(self, name: str) -> float:
        """Its largest difference in logits or, for a model without a head, in hidden states."""
        backend = open_backend(name, self._read, self._model, self._manifest.architecture)
        return max(_differences(name, backend, self._cases, bool(self._manifest.labels)))

    def predictions(self, samples: Sequence[Sample]) -> Iterator[tuple[str, pb.Prediction]]:
        """By name, from the start of each."""
        manifest, task = self._manifest, task_for(self._manifest, pb.TaskOptions(), 1)
        short = replace(manifest.inputs, max_length=min(manifest.inputs.max_length, _LONGEST_COMPUTED))
        reader = Reader(self._read(TOKENIZER).decode(), short)
        backend = open_backend("torch", self._read, self._model, manifest.architecture)
        for name, item in samples:
            reading = reader.read(item, pb.ReadOptions(truncate=True, max_windows=1))
            yield name, task.describe(reading, list(backend.logits(task.rows(reading))), pb.Origin())

    def of_gradients(self, oracle: Oracle) -> float:
        """The largest relative difference, on short inputs that share a pass."""
        cases, target = self._cases[:_BATCH_SIZE], np.cos(np.arange(len(self._manifest.labels)))
        paths = [IntegrationPath(replace(window, zeroed=True), window, target, 1) for window in self._short_windows()]
        lane = GradientLane(self._model, Dtypes(torch.float32, torch.float32))
        samples = lane.compute([Rows(Points(path, np.array([_GRADIENT_ALPHA])), 1, len(path.window)) for path in paths])
        differences = []
        for case, sample in zip(cases, samples, strict=True):
            expected = oracle.slopes(case.ids, target, _GRADIENT_ALPHA)
            differences.append(
                float(np.linalg.norm(sample.slopes[TOTAL] - expected) / (np.linalg.norm(expected) + 1e-4))
            )
            if not differences[-1] <= _GRADIENT_TOLERANCE:
                raise MismatchError(f"the gradients differ from transformers' by {differences[-1]:.2%} on {case.name}")
        return max(differences)

    def of_secants(self) -> tuple[float, str | None]:
        """How far the secant rule's scores are from adding up, at most; and why the rule is refused, if it is."""
        lane, special = SecantLane(self._model, torch.float32, KeptBaseline(0)), self._manifest.inputs.special
        windows = self._short_windows()
        if refusal := lane.refusal(windows[0]):
            return 0, refusal  # the server finds it again, and a later one may have more secants
        target = np.cos(np.arange(len(self._manifest.labels)))
        baseline = pb.BASELINE_PAD if special.mask is None else pb.BASELINE_MASK
        items = [
            Intervals(baseline_of(w, baseline, special), w, np.array([[0.0, 1.0]]), lambda _: target) for w in windows
        ]
        try:
            secants = lane.compute([Rows(item, 1, len(item.window)) for item in items])
        except Exception as error:  # the model is still of use
            return 0, f"the secant rule could not be checked: {error}"
        shortfall = float(np.nan_to_num([secant.shortfall() for secant in secants], nan=1).max())
        return shortfall, refusal_of(shortfall)

    def _short_windows(self) -> list[Window]:
        return [with_one_row_of_logits(case.window, self._manifest) for case in self._cases[:_BATCH_SIZE]]

    def _read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()


def _same_ids(window: Window, expected: Ids) -> bool:
    # Where transformers passes no token types, the model takes them as zero.
    ours = zip(ID_NAMES, window.model_inputs(), strict=False)
    return all(np.array_equal(ids, expected.get(name, np.zeros_like(ids))) for name, ids in ours)


def _differences(name: str, backend: Backend, cases: Sequence[Case], has_head: bool) -> Iterator[float]:
    if isinstance(backend, PaddedBackend):
        backend.max_padding_share = 1  # padding is where fused graphs go wrong
    for first in range(0, len(cases), _BATCH_SIZE):
        batch = cases[first : first + _BATCH_SIZE]
        windows = [case.window for case in batch]
        all_logits = backend.logits(windows) if has_head else [None] * len(batch)
        for case, hidden, logits in zip(batch, backend.hidden_states(windows), all_logits, strict=True):
            # Hidden states have a few very large features, so they are compared to scale.
            scale = max(1.0, float(np.abs(case.hidden).max()))
            differences = {"hidden states": np.abs(hidden - case.hidden).max() / scale}
            if logits is not None:
                differences["logits"] = np.abs(logits - case.logits).max() / logit_scale(case.logits)
            for output, difference in differences.items():
                if not difference <= TOLERANCE:  # so that NaN fails
                    raise MismatchError(
                        f"{name}'s {output} differ from transformers' by {difference:.2g} on {case.name}"
                    )
            yield float(differences.get("logits", differences["hidden states"]))
