"""The model in Torch, for what the exported graphs do not give: gradients, attention weights and inner layers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from igserve.runtime.inputs.window import Window, pad
from igserve.runtime.manifest import Architecture
from igserve.runtime.model import onednn
from igserve.runtime.model.embedder import Embedder
from igserve.runtime.model.encoder import Head, Layer, Stack
from igserve.runtime.model.frozen import FrozenProducts
from igserve.runtime.model.packed import Block, PackedBatch
from igserve.runtime.model.weights import Weights


class Companion:
    """All uses share their copies of the weights, except in the last layer, which is shorter on the way to logits."""

    def __init__(self, shape: Architecture, weights: Weights) -> None:
        onednn.limit_caches()
        self.products = FrozenProducts()
        self._embedder = Embedder(shape, weights)
        self._stack = Stack(shape, weights, self.products, first_token_only=True)
        self._head = Head(shape, weights) if shape.head_activation else None
        whole_last_layer = Layer(shape, weights, shape.layers - 1, self.products, first_token_only=False)
        self.layers = [*list(self._stack)[:-1], whole_last_layer]
        self.device = self._embedder.words.device

    def embed(self, windows: Sequence[Window]) -> Tensor:
        """(windows, longest, hidden)"""
        embeddings: Tensor = self._embedder(*(torch.from_numpy(ids).to(self.device) for ids in pad(windows)[0]))
        return embeddings

    def start_pass(self, windows: Sequence[Window]) -> tuple[Tensor, list[Block]]:
        """For a float32 pass through `layers`: the packed embeddings, with a block for each window."""
        self.products.dtype = torch.float32
        rows = [row[: len(window)] for row, window in zip(self.embed(windows), windows, strict=True)]
        return torch.cat(rows), [Block(1, len(window)) for window in windows]

    def logits(self, hidden: Tensor, batch: PackedBatch) -> Tensor:
        assert self._head is not None
        logits: Tensor = self._head(self._stack(hidden, batch))
        return logits
