"""Operators for the gradient path: no padding, fused projections, and products in a chosen precision."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igserve.runtime.model import onednn
from igserve.runtime.model.plain import Linear
from igserve.runtime.model.weights import Affine


class CastLinear(Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.to(self.weight.dtype))


class FusedProjections(nn.Module):
    def __init__(self, linear: nn.Module, count: int) -> None:
        super().__init__()
        self.linear = linear
        self.count = count

    def forward(self, inputs: Tensor) -> Sequence[Tensor]:
        return torch.chunk(self.linear(inputs), self.count, dim=-1)


class FastProducts:
    """Products that take and give `dtype`. Adding one to the residual stream brings it back to float32."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def linear(self, affine: Affine) -> nn.Module:
        cast = Affine(affine.weight.to(self.dtype), affine.bias.to(self.dtype))
        if cast.weight.device.type == "cpu" and onednn.supports(self.dtype):
            return onednn.PrepackedLinear(cast)
        return CastLinear(cast)

    def projections(self, *affines: Affine) -> nn.Module:
        weights, biases = zip(*affines, strict=True)
        return FusedProjections(self.linear(Affine(torch.cat(weights), torch.cat(biases))), len(affines))


class Block(NamedTuple):
    """Consecutive rows of one length."""

    rows: int
    length: int


class PackedBatch:
    """Hidden states as (tokens, hidden): the blocks' rows, end to end."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.row_counts = [block.rows for block in blocks]
        self.token_counts = [block.rows * block.length for block in blocks]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, heads: int, head_size: int) -> Tensor:
        query_counts = self.token_counts if len(query) == len(key) else self.row_counts
        pieces = _split(query, query_counts), _split(key, self.token_counts), _split(value, self.token_counts)
        contexts = []
        for rows, *inputs in zip(self.row_counts, *pieces, strict=True):
            by_head = [tensor.view(rows, -1, heads, head_size).transpose(1, 2) for tensor in inputs]
            context = F.scaled_dot_product_attention(by_head[0], by_head[1], by_head[2])
            contexts.append(context.transpose(1, 2).reshape(-1, heads * head_size))
        return _join(contexts)

    def first_tokens(self, hidden: Tensor) -> Tensor:
        pieces = zip(_split(hidden, self.token_counts), self.blocks, strict=True)
        return _join([piece[:: block.length] for piece, block in pieces])


# A lone block skips these two, each of which costs a copy, forward or backward.
def _split(tensor: Tensor, counts: list[int]) -> Sequence[Tensor]:
    return [tensor] if len(counts) == 1 else torch.split(tensor, counts)


def _join(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)
