"""Vectors to logits: the post-LayerNorm stack and its head, written once over operators that are passed in."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.models.bert.plain import LayerNorm, Linear
from igserve.runtime.models.precision import Arithmetic
from igserve.runtime.models.weights import Affine, Weights, affine


class Products(Protocol):
    """Makes the matrix products: modules of an input and an Arithmetic."""

    def linear(self, affine: Affine) -> nn.Module: ...

    def projections(self, *affines: Affine) -> nn.Module:
        """Several products of one input, giving a sequence of outputs."""


class Batch(Protocol):
    """Knows how rows are laid out in the hidden states."""

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        heads: int,
        head_size: int,
        first_token_only: bool,
        arithmetic: Arithmetic,
    ) -> Tensor:
        """With `first_token_only`, there is one query for each row."""

    def first_tokens(self, hidden: Tensor) -> Tensor:
        """(rows, hidden)"""


class Layer(nn.Module):
    def __init__(
        self, shape: Architecture, weights: Weights, index: int, products: Products, first_token_only: bool
    ) -> None:
        super().__init__()

        def part(name: str) -> Affine:
            return affine(weights, f"layers.{index}.{name}")

        self.heads, self.head_size = shape.heads, shape.hidden_size // shape.heads
        self.first_token_only = first_token_only
        if first_token_only:
            self.query = products.linear(part("query"))
            self.project = products.projections(part("key"), part("value"))
        else:
            self.project = products.projections(part("query"), part("key"), part("value"))
        self.attention_out = products.linear(part("attention_out"))
        self.attention_norm = LayerNorm(part("attention_norm"), shape.layer_norm_eps)
        self.up = products.linear(part("up"))
        self.down = products.linear(part("down"))
        self.output_norm = LayerNorm(part("output_norm"), shape.layer_norm_eps)

    def forward(self, hidden: Tensor, batch: Batch, arithmetic: Arithmetic) -> Tensor:
        if self.first_token_only:
            key, value = self.project(hidden, arithmetic)
            hidden = batch.first_tokens(hidden)
            query = self.query(hidden, arithmetic)
        else:
            query, key, value = self.project(hidden, arithmetic)
        context = batch.attend(query, key, value, self.heads, self.head_size, self.first_token_only, arithmetic)
        hidden = self.attention_norm(self.attention_out(context, arithmetic) + hidden)
        outputs: Tensor = self.output_norm(self.down(F.gelu(self.up(hidden, arithmetic)), arithmetic) + hidden)
        return outputs


class Stack(nn.ModuleList):
    """With `first_token_only`, the last layer computes just what the head reads, and gives (rows, hidden)."""

    def __init__(self, shape: Architecture, weights: Weights, products: Products, first_token_only: bool) -> None:
        last = shape.layers - 1
        super().__init__(
            Layer(shape, weights, index, products, first_token_only and index == last) for index in range(shape.layers)
        )

    def forward(self, hidden: Tensor, batch: Batch, arithmetic: Arithmetic) -> Tensor:
        for layer in self:
            hidden = layer(hidden, batch, arithmetic)
        return hidden


class _SequenceHead(nn.Module):
    """First tokens (rows, hidden) to logits (rows, labels), always in float32."""

    def __init__(self, shape: Architecture, weights: Weights) -> None:
        super().__init__()
        self.dense = Linear(affine(weights, "head.dense"))
        self.activation = torch.relu if shape.head_activation == "relu" else torch.tanh
        self.out = Linear(affine(weights, "head.out"))

    def forward(self, first_tokens: Tensor) -> Tensor:
        logits: Tensor = self.out(self.activation(self.dense(first_tokens)))
        return logits


def head_of(shape: Architecture, weights: Weights) -> nn.Module | None:
    if shape.labels_tokens:
        return Linear(affine(weights, "head.out"))
    return _SequenceHead(shape, weights) if shape.head_activation else None
