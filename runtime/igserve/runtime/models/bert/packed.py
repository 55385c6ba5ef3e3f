"""Batches for Torch's own passes: rows of any lengths, end to end, with no padding."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from igserve.runtime.models.model import Block
from igserve.runtime.models.ops.attention import attend
from igserve.runtime.models.precision import Arithmetic
from igserve.runtime.models.weights import join

Attention = Callable[[Tensor, Tensor, Tensor, Arithmetic], Tensor]  # query, key and value: (rows, heads, length, size)


class PackedBatch:
    """Hidden states as (tokens, hidden): the blocks' rows, end to end. `attention` is called for each block."""

    def __init__(self, blocks: Sequence[Block], attention: Attention = attend) -> None:
        self.blocks = blocks
        self.attention = attention
        self.row_counts = [block.rows for block in blocks]
        self.token_counts = [block.rows * block.length for block in blocks]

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
        query_counts = self.row_counts if first_token_only else self.token_counts
        pieces = _split(query, query_counts), _split(key, self.token_counts), _split(value, self.token_counts)
        contexts = []
        for (rows, _), *inputs in zip(self.blocks, *pieces, strict=True):
            by_head = [tensor.view(rows, -1, heads, head_size).transpose(1, 2) for tensor in inputs]
            context = self.attention(by_head[0], by_head[1], by_head[2], arithmetic)
            contexts.append(context.transpose(1, 2).reshape(-1, heads * head_size))
        return join(contexts)

    def first_tokens(self, hidden: Tensor) -> Tensor:
        pieces = zip(_split(hidden, self.token_counts), self.blocks, strict=True)
        return join([piece[:: block.length] for piece, block in pieces])


def _split(tensor: Tensor, counts: list[int]) -> Sequence[Tensor]:
    """A lone block is spared the copy that this costs on the way back."""
    return [tensor] if len(counts) == 1 else torch.split(tensor, counts)
