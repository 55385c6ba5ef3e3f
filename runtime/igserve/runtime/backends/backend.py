"""What every backend offers, and opening one by its name."""

from collections.abc import Sequence
from typing import Protocol

import torch

from igserve.runtime.arrays import Floats
from igserve.runtime.backends.in_torch import TorchBackend
from igserve.runtime.backends.onnx import OnnxBackend
from igserve.runtime.backends.torchscript import TorchScriptBackend
from igserve.runtime.bundle.files import ReadFile
from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.window import Window
from igserve.runtime.models.model import Model

BACKENDS = ("onnx", "torchscript", "torch")


class Backend(Protocol):
    def logits(self, windows: Sequence[Window]) -> Sequence[Floats]:
        """(labels,) for each, or (length, labels) from a model that labels tokens."""

    def hidden_states(self, windows: Sequence[Window]) -> Sequence[Floats]:
        """The last layer's, (length, hidden) for each."""


def open_backend(
    name: str, read: ReadFile, model: Model, shape: Architecture, dtype: torch.dtype = torch.float32
) -> Backend:
    """Only the torch backend takes a `dtype`."""
    match name:
        case "onnx":
            return OnnxBackend(read, model.device)
        case "torchscript":
            if shape.runs_in_transformers and model.device.type != "cpu":  # their traces name the device
                raise UnsupportedError("this model's TorchScript graphs run only on a CPU: choose another backend")
            return TorchScriptBackend(read, model.device)
        case "torch":
            return TorchBackend(model, shape.layers, dtype)
    raise UnsupportedError(f"unknown backend {name!r}: use {', '.join(BACKENDS)}")
