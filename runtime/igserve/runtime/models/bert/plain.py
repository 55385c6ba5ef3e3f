"""Textbook float32 operators on padded batches, in the form that ONNX Runtime's fusions recognise."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igserve.runtime.models.weights import Affine, frozen


class Linear(nn.Module):
    def __init__(self, affine: Affine) -> None:
        super().__init__()
        self.weight, self.bias = map(frozen, affine)

    def forward(self, inputs: Tensor, arithmetic: object = None) -> Tensor:
        return F.linear(inputs, self.weight, self.bias)


class LayerNorm(nn.Module):
    def __init__(self, affine: Affine, eps: float) -> None:
        super().__init__()
        self.weight, self.bias = map(frozen, affine)
        self.shape = tuple(self.weight.shape)
        self.eps = eps

    def forward(self, inputs: Tensor) -> Tensor:
        return F.layer_norm(inputs, self.shape, self.weight, self.bias, self.eps)


class SeparateProjections(nn.ModuleList):
    """A product for each projection: ONNX Runtime does not fuse an attention whose Q, K and V are one."""

    def forward(self, inputs: Tensor, arithmetic: object) -> list[Tensor]:
        return [projection(inputs) for projection in self]


class PlainProducts:
    def linear(self, affine: Affine) -> nn.Module:
        return Linear(affine)

    def projections(self, *affines: Affine) -> nn.Module:
        return SeparateProjections(map(Linear, affines))


class PaddedBatch:
    """Hidden states as (batch, length, hidden), padded on the right."""

    def __init__(self, attention_mask: Tensor) -> None:
        padding = 1.0 - attention_mask.unsqueeze(1).unsqueeze(2).to(torch.float32)
        self.bias = padding * torch.finfo(torch.float32).min  # (batch, 1, 1, length)

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        heads: int,
        head_size: int,
        first_token_only: bool,
        arithmetic: object,
    ) -> Tensor:
        def by_head(tensor: Tensor) -> Tensor:
            return tensor.view(tensor.shape[0], tensor.shape[1], heads, head_size).transpose(1, 2)

        scores = by_head(query) @ by_head(key).transpose(2, 3) / math.sqrt(head_size)
        context = ((scores + self.bias).softmax(-1) @ by_head(value)).transpose(1, 2)
        return context.reshape(context.shape[0], context.shape[1], heads * head_size)

    def first_tokens(self, hidden: Tensor) -> Tensor:
        return hidden[:, 0]
