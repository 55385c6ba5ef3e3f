"""The model in Torch, on packed rows. It gives what the exported graphs do not: gradients, attentions, inner layers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from igserve.runtime.backends.cuda_graphs import GraphLauncher
from igserve.runtime.backends.launch import EagerLauncher, Launcher
from igserve.runtime.inputs.window import Window, pack
from igserve.runtime.manifest import Architecture
from igserve.runtime.model import onednn
from igserve.runtime.model.embedder import Embedder
from igserve.runtime.model.encoder import Batch, Head, Layer, Stack
from igserve.runtime.model.frozen import FrozenProducts
from igserve.runtime.model.packed import Block
from igserve.runtime.model.weights import Weights


class Companion:
    """All uses share their copies of the weights, except in the last layer, which is shorter on the way to logits."""

    def __init__(self, shape: Architecture, weights: Weights) -> None:
        onednn.limit_caches()
        self.products = FrozenProducts()
        self.embedder = Embedder(shape, weights)
        self._stack = Stack(shape, weights, self.products, first_token_only=True)
        self._head = Head(shape, weights) if shape.head_activation else None
        whole_last_layer = Layer(shape, weights, shape.layers - 1, self.products, first_token_only=False)
        self.layers = [*list(self._stack)[:-1], whole_last_layer]
        self.device = self.embedder.words.device
        self.launcher: Launcher = (
            GraphLauncher(self.products, self.device) if self.device.type == "cuda" else EagerLauncher(self.products)
        )

    def start_pass(self, windows: Sequence[Window]) -> tuple[Tensor, list[Block]]:
        """For a float32 pass through `layers`: the packed embeddings, with a block for each window."""
        self.products.arithmetic, self.products.has_half = torch.float32, False
        hidden = self.embedder.packed(*(torch.from_numpy(array).to(self.device) for array in pack(windows)))
        return hidden, [Block(1, len(window)) for window in windows]

    def logits(self, hidden: Tensor, batch: Batch) -> Tensor:
        assert self._head is not None
        logits: Tensor = self._head(self._stack(hidden, batch))
        return logits
