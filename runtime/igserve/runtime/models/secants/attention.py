"""The secant of fused attention. Both ends' weights are computed again on the way back, so no run keeps any."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from igserve.runtime.models.ops.attention import (
    across,
    of_scores,
    pieces,
    repays_half,
    suits_single_heads,
    times,
    whole,
)
from igserve.runtime.models.secants.operators import BITS, MASKED, Ends, Upstream, softmax_means

_LONGEST_FOR_ALL_HEADS = 512  # beyond it, their weights together take too much memory


def packed_attention(upstream: Upstream, query: Ends, key: Ends, value: Ends, arithmetic: Any) -> Sequence[Tensor]:
    return attention(upstream, query, key, value)


def attention(
    upstream: Upstream,
    query: Ends,
    key: Ends,
    value: Ends,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Sequence[Tensor]:
    """On (rows, heads, length, size)."""
    rows, heads, length, size = query.end.shape
    if (group := heads // key.end.shape[1]) > 1:  # so many query heads share a key and a value
        key, value = (Ends(*(each.repeat_interleave(group, 1) for each in ends)) for ends in (key, value))
        of_query, *shared = attention(upstream, query, key, value, attn_mask, dropout_p, is_causal, scale)
        return [of_query, *(each.unflatten(1, (-1, group)).sum(2) for each in shared)]
    if is_causal:
        attn_mask = torch.ones(length, key.end.shape[2], dtype=torch.bool, device=key.end.device).tril()
    dtype, scale = upstream.dtype if repays_half(query.end) else torch.float32, scale or size**-0.5
    singly = suits_single_heads(query.end) or length > _LONGEST_FOR_ALL_HEADS
    query, key = (Ends(*map(Tensor.contiguous, ends)) for ends in (query, key))
    exact = query.start * (scale * BITS), query.end * (scale * BITS), *key
    rounded = (each.to(dtype) for each in (query.mean() * scale, key.mean() * scale, value.mean(), upstream.gradient))
    biases: Sequence[Tensor | None] = [None] * (rows * heads if singly else 1)
    if attn_mask is not None:
        bias = ~attn_mask * MASKED if attn_mask.dtype == torch.bool else attn_mask.clamp(min=MASKED) * BITS
        bias = bias.expand(rows, heads, -1, -1)
        biases = [bias[place] for place in product(range(rows), range(heads))] if singly else [bias]

    gradients = []
    split = (pieces(each, singly) for each in (*exact, *rounded))
    for own_bias, q0, q1, k0, k1, q, k, v, of_context in zip(biases, *split, strict=True):
        scores = (times(*ends) if own_bias is None else times(*ends).add_(own_bias) for ends in ((q0, k0), (q1, k1)))
        mean, log_mean = softmax_means(Ends(*scores), -1)
        # The secant is softmax's own derivative at the logarithmic means, once they sum to one, times their sum.
        total = log_mean.sum(-1, keepdim=True)
        slopes = of_scores(times(of_context * total.to(dtype), v), log_mean.div_(total).to(dtype))
        gradients.append((times(slopes, k.mT), across(slopes, q), across(mean.to(dtype), of_context)))
    return [whole(each, like.end) for each, like in zip(zip(*gradients, strict=True), (query, key, value), strict=True)]
