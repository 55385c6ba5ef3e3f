"""The `torch` backend: forward passes through the model itself, with no weights of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.inputs.window import Window, pack
from igserve.runtime.models.model import Block, Model, Pass
from igserve.runtime.models.precision import Arithmetic


class TorchBackend:
    def __init__(self, model: Model, depth: int, dtype: torch.dtype = torch.float32) -> None:
        """Its hidden states are those after `depth` layers."""
        self._model, self._depth, self._dtype = model, depth, dtype

    def logits(self, windows: Sequence[Window]) -> Sequence[Floats]:
        logits = self._run(windows, None)
        return _by_window(logits, windows) if self._model.labels_tokens else list(logits[: len(windows)])

    def hidden_states(self, windows: Sequence[Window]) -> Sequence[Floats]:
        return _by_window(self._run(windows, self._depth), windows)

    def _run(self, windows: Sequence[Window], depth: int | None) -> Floats:
        tokens, xpaths = pack(windows)
        work = Pass(_forward, (depth, self._dtype), Block.runs(map(len, windows)), [tokens], [xpaths])
        return self._model.run(work)[0]


def _by_window(packed: Floats, windows: Sequence[Window]) -> Sequence[Floats]:
    return np.split(packed, np.cumsum([len(window) for window in windows]))[:-1]


@torch.no_grad()
def _forward(
    model: Model, setting: tuple[int | None, torch.dtype], batch: Any, tokens: Tensor, xpaths: Tensor
) -> list[Tensor]:
    """With no depth, it goes on to the logits."""
    depth, dtype = setting
    inputs = model.embed(tokens, xpaths), batch, Arithmetic(dtype, dtype)
    return [model.logits(*inputs) if depth is None else model.hidden_states(*inputs, depth)]
