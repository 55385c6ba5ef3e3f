"""The bundle's two entry points, as TorchScript."""

import io
import warnings
from collections.abc import Sequence

import torch

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.backends.padded import Output, PaddedBackend
from igserve.runtime.bundle.files import TORCHSCRIPT, ReadFile


class TorchScriptBackend(PaddedBackend):
    def __init__(self, read: ReadFile, device: torch.device) -> None:
        with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
            self._graphs = torch.jit.load(io.BytesIO(read(TORCHSCRIPT)), map_location=device)
        self._device = device

    @torch.no_grad()
    def run(self, ids: Sequence[Ints], attention_mask: Ints, zeroed: bool, output: Output) -> Floats:
        *id_tensors, mask = (torch.from_numpy(array).to(self._device) for array in (*ids, attention_mask))
        embeddings = self._graphs.embed(*id_tensors)
        outputs = self._graphs.encode(embeddings.zero_() if zeroed else embeddings, mask)
        rows: Floats = outputs[output == "logits"].cpu().numpy()
        return rows
