"""The model in Torch, on packed rows. It predicts by default, and alone gives gradients and inner layers."""

import torch
from torch import Tensor

from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.models.bert.embedder import Embedder
from igserve.runtime.models.bert.encoder import Batch, Head, Layer, Stack
from igserve.runtime.models.bert.launch import EagerLauncher, Launcher
from igserve.runtime.models.frozen import FrozenProducts
from igserve.runtime.models.ops import onednn
from igserve.runtime.models.ops.cuda_graphs import GraphLauncher
from igserve.runtime.models.weights import Weights


class Companion:
    """All uses share their copies of the weights, except in the last layer, which is shorter on the way to logits."""

    def __init__(self, shape: Architecture, weights: Weights, cuda_graphs: bool = False) -> None:
        onednn.limit_caches()
        self.products = FrozenProducts()
        self.embedder = Embedder(shape, weights)
        self._stack = Stack(shape, weights, self.products, first_token_only=True)
        self._head = Head(shape, weights) if shape.head_activation else None
        whole_last_layer = Layer(shape, weights, shape.layers - 1, self.products, first_token_only=False)
        self.layers = [*list(self._stack)[:-1], whole_last_layer]
        self.device = self.embedder.words.device
        self.launcher: Launcher = (GraphLauncher if cuda_graphs else EagerLauncher)(self.products, self.device)

    def start_forward(self, tokens: Tensor, xpaths: Tensor, dtype: torch.dtype) -> Tensor:
        """For a pass with no gradients: sets its products, and embeds `pack`'s arrays."""
        self.products.arithmetic, self.products.has_half = dtype, dtype != torch.float32
        return self.embedder.packed(tokens, xpaths)

    def logits(self, hidden: Tensor, batch: Batch) -> Tensor:
        assert self._head is not None
        logits: Tensor = self._head(self._stack(hidden, batch))
        return logits
