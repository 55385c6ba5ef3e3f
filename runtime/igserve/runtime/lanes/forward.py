"""Forward passes: windows to logits or to last hidden states, on any backend."""

import time
from collections.abc import Sequence
from typing import Protocol

import torch

from igserve.runtime.arrays import Floats
from igserve.runtime.backends.onnx import OnnxBackend
from igserve.runtime.backends.packed import PackedBackend
from igserve.runtime.backends.torchscript import TorchScriptBackend
from igserve.runtime.bundle.files import ReadFile
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.window import Window
from igserve.runtime.models.bert.model import Companion
from igserve.runtime.scheduling.scheduler import Lane, Slice

BACKENDS = ("onnx", "torchscript", "torch")


class Backend(Protocol):
    def logits(self, windows: Sequence[Window]) -> Sequence[Floats]: ...

    def hidden_states(self, windows: Sequence[Window]) -> Sequence[Floats]:
        """The last layer's, (length, hidden) for each."""


def open_backend(name: str, read: ReadFile, companion: Companion) -> Backend:
    match name:
        case "onnx":
            return OnnxBackend(read, companion.device)
        case "torchscript":
            return TorchScriptBackend(read, companion.device)
        case "torch":
            return PackedBackend(companion, torch.float32)
    raise UnsupportedError(f"unknown backend {name!r}: use {', '.join(BACKENDS)}")


class ForwardLane(Lane[Window, Floats]):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def open(self, token_budget: int, seconds_per_token: float) -> None:
        super().open(token_budget, seconds_per_token)
        self.best_seconds_per_token = seconds_per_token

    def compute(self, slices: Sequence[Slice[Window]]) -> Sequence[Floats]:
        started, windows = time.perf_counter(), [piece.item for piece in slices]
        logits = self._backend.logits(windows)
        seconds_per_token = (time.perf_counter() - started) / sum(map(len, windows))
        self.best_seconds_per_token = min(self.best_seconds_per_token, seconds_per_token)
        return logits
