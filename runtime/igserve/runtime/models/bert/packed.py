"""Batches for Torch's own passes: rows of any lengths, end to end, with no padding."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]  # query, key and value to context: (rows, heads, length, size)


class Block(NamedTuple):
    """Consecutive rows of one length."""

    rows: int
    length: int

    @classmethod
    def runs(cls, lengths: Iterable[int]) -> list[Self]:
        return [cls(len(list(run)), length) for length, run in groupby(lengths)]


class PackedBatch:
    """Hidden states as (tokens, hidden): the blocks' rows, end to end. `attention` is called for each block."""

    def __init__(self, blocks: Sequence[Block], attention: Attention = F.scaled_dot_product_attention) -> None:
        self.blocks = blocks
        self.attention = attention
        self.row_counts = [block.rows for block in blocks]
        self.token_counts = [block.rows * block.length for block in blocks]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, heads: int, head_size: int) -> Tensor:
        query_counts = self.token_counts if len(query) == len(key) else self.row_counts
        pieces = _split(query, query_counts), _split(key, self.token_counts), _split(value, self.token_counts)
        contexts = []
        for (rows, _), *inputs in zip(self.blocks, *pieces, strict=True):
            by_head = [tensor.view(rows, -1, heads, head_size).transpose(1, 2) for tensor in inputs]
            context = self.attention(by_head[0], by_head[1], by_head[2])
            contexts.append(context.transpose(1, 2).reshape(-1, heads * head_size))
        return join(contexts)

    def first_tokens(self, hidden: Tensor) -> Tensor:
        pieces = zip(_split(hidden, self.token_counts), self.blocks, strict=True)
        return join([piece[:: block.length] for piece, block in pieces])


# A lone block skips these two, each of which costs a copy, forward or backward.
def _split(tensor: Tensor, counts: list[int]) -> Sequence[Tensor]:
    return [tensor] if len(counts) == 1 else torch.split(tensor, counts)


def join(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))
