"""The two entry points on Torch: as plain modules, or as the bundle's TorchScript."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.bundle import TORCHSCRIPT
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.model.graphs import Graphs


class TorchBackend:
    def __init__(self, graphs: Graphs, device: torch.device) -> None:
        self._graphs = graphs
        self._device = device

    @classmethod
    def from_torchscript(cls, folder: Path, device: torch.device) -> Self:
        if not (folder / TORCHSCRIPT).is_file():
            raise UnsupportedError(f"the bundle {folder} has no {TORCHSCRIPT}: choose another backend")
        with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
            return cls(torch.jit.load(folder / TORCHSCRIPT, map_location=device), device)

    @torch.no_grad()
    def embed(self, ids: Sequence[Ints]) -> Floats:
        return self._graphs.embed(*map(self._to_device, ids)).cpu().numpy()

    @torch.no_grad()
    def encode(self, embeddings: Floats, attention_mask: Ints) -> Sequence[Floats]:
        outputs = self._graphs.encode(self._to_device(embeddings), self._to_device(attention_mask))
        return [output.cpu().numpy() for output in outputs]

    def _to_device(self, array: Floats | Ints) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)
