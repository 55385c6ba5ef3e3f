"""The `torch` backend: forward passes through the companion, with no padding and no weights of their own."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.inputs.window import Window, pack
from igserve.runtime.models.bert.encoder import Batch
from igserve.runtime.models.bert.launch import Pass
from igserve.runtime.models.bert.model import Companion
from igserve.runtime.models.bert.packed import Block


class PackedBackend:
    def __init__(self, companion: Companion, dtype: torch.dtype) -> None:
        self._companion, self._dtype = companion, dtype

    def logits(self, windows: Sequence[Window]) -> Sequence[Floats]:
        return list(self._run(windows, None)[: len(windows)])

    def hidden_states(self, windows: Sequence[Window], depth: int | None = None) -> Sequence[Floats]:
        states = self._run(windows, len(self._companion.layers) if depth is None else depth)
        return np.split(states, np.cumsum([len(window) for window in windows]))[:-1]

    def _run(self, windows: Sequence[Window], depth: int | None) -> Floats:
        tokens, xpaths = pack(windows)
        work = Pass(self._forward, depth, Block.runs(map(len, windows)), [tokens], [xpaths])
        return self._companion.launcher.run(work)[0]

    @torch.no_grad()
    def _forward(self, depth: int | None, batch: Batch, tokens: Tensor, xpaths: Tensor) -> list[Tensor]:
        """With no depth, it goes on to the logits."""
        companion = self._companion
        hidden = companion.start_forward(tokens, xpaths, self._dtype)
        if depth is None:
            return [companion.logits(hidden, batch)]
        for layer in companion.layers[:depth]:
            hidden = layer(hidden, batch)
        return [hidden]
