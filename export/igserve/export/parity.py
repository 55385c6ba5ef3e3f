"""Checks every graph of a new bundle against transformers, from raw input to logits."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from igserve.export.errors import ExportError
from igserve.export.oracle import Ids, Oracle
from igserve.export.samples import Sample
from igserve.runtime.arrays import Floats
from igserve.runtime.backends.backend import BACKENDS, Backend, open_backend
from igserve.runtime.backends.padded import PaddedBackend
from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.window import ID_NAMES, Window
from igserve.runtime.models.loading import load_model
from igserve.v1 import explainer_pb2 as pb

log = logging.getLogger(__name__)

TOLERANCE = 1e-3
_BATCH_SIZE = 3  # not the size that the graphs were traced with


class Case(NamedTuple):
    """A window, and what transformers gives for it."""

    name: str
    window: Window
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
    return [Case(sample.name, windows[i], *oracle.outputs(expected[i])) for i in sorted({0, len(windows) - 1})]


def check_graphs(folder: Path, manifest: Manifest, cases: Sequence[Case]) -> dict[str, float]:
    """Each backend's largest difference in logits or, for a model without a head, in hidden states."""

    def read(name: str) -> bytes:
        return (folder / name).read_bytes()

    model, has_head = load_model(manifest, read, torch.device("cpu")), bool(manifest.labels)
    return {
        name: max(_differences(name, open_backend(name, read, model, manifest.architecture), cases, has_head))
        for name in BACKENDS
    }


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
                differences["logits"] = np.abs(logits - case.logits).max()
            for output, difference in differences.items():
                if not difference <= TOLERANCE:  # so that NaN fails
                    raise ExportError(f"{name}'s {output} differ from transformers' by {difference:.2g} on {case.name}")
            yield float(differences.get("logits", differences["hidden states"]))
