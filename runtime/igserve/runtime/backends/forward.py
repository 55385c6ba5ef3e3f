"""Forward passes: windows to logits, on any backend."""

import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import torch

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.backends.modules import TorchBackend
from igserve.runtime.backends.onnx import OnnxBackend
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.window import Window, pad
from igserve.runtime.manifest import Architecture
from igserve.runtime.model.graphs import Graphs
from igserve.runtime.model.weights import Weights
from igserve.runtime.scheduler import Lane, Slice

BACKENDS = ("onnx", "torchscript", "torch")
_MAX_PADDING_SHARE = 0.25


class Backend(Protocol):
    def embed(self, ids: Sequence[Ints]) -> Floats: ...

    def encode(self, embeddings: Floats, attention_mask: Ints) -> Sequence[Floats]:
        """The last hidden state and, if the model has a head, the logits."""


def open_backend(name: str, folder: Path, shape: Architecture, weights: Weights, device: torch.device) -> Backend:
    match name:
        case "onnx":
            return OnnxBackend(folder, device)
        case "torchscript":
            return TorchBackend.from_torchscript(folder, device)
        case "torch":
            return TorchBackend(Graphs(shape, weights), device)
    raise UnsupportedError(f"unknown backend {name!r}: use {', '.join(BACKENDS)}")


def forward(backend: Backend, windows: Sequence[Window]) -> Sequence[Floats]:
    """`encode`'s outputs for one padded batch."""
    ids, attention_mask = pad(windows)
    embeddings = backend.embed(ids)
    embeddings[[window.zeroed for window in windows]] = 0
    return backend.encode(embeddings, attention_mask)


def forward_each(backend: Backend, windows: Sequence[Window]) -> list[tuple[Floats, ...]]:
    """`encode`'s outputs for each window, of any lengths. Hidden states keep their padding."""
    outputs: dict[int, tuple[Floats, ...]] = {}
    for batch in _batches_of_like_length([len(window) for window in windows]):
        rows = zip(*forward(backend, [windows[index] for index in batch]), strict=True)
        outputs.update(zip(batch, rows, strict=True))
    return [outputs[index] for index in range(len(windows))]


class ForwardLane(Lane[Window, Floats]):
    def __init__(self, backend: Backend, token_budget: int) -> None:
        super().__init__(token_budget)
        self._backend = backend
        self.best_seconds_per_token = math.inf

    def compute(self, slices: Sequence[Slice[Window]]) -> list[Floats]:
        started, windows = time.perf_counter(), [piece.item for piece in slices]
        logits = [outputs[-1] for outputs in forward_each(self._backend, windows)]
        seconds_per_token = (time.perf_counter() - started) / sum(map(len, windows))
        self.best_seconds_per_token = min(self.best_seconds_per_token, seconds_per_token)
        return logits


def _batches_of_like_length(lengths: list[int]) -> Iterator[list[int]]:
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        if batch and lengths[index] < lengths[batch[0]] * (1 - _MAX_PADDING_SHARE):
            yield batch
            batch = []
        batch.append(index)
    yield batch
