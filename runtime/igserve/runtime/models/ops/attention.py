"""Attention on a block of rows, in the form that is fastest for the device, the length and the precision.

On a CPU, Torch's fused kernel gains nothing from half precision, and on AMD its products run at half oneDNN's rate.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from igserve.runtime.models.ops import onednn
from igserve.runtime.models.precision import Arithmetic

_FEWEST_TOKENS_FOR_PRODUCTS = 128  # each shape needs kernels of its own, which a smaller block does not repay
_SHORTEST_FOR_SINGLE_HEADS, _MOST_THREADS_FOR_SINGLE_HEADS = 320, 4  # or one head is too little work to share


def attend(query: Tensor, key: Tensor, value: Tensor, arithmetic: Arithmetic) -> Tensor:
    """On (rows, heads, length, size)."""
    if not query.is_cpu:
        return F.scaled_dot_product_attention(query, key, value)
    length, has_few_threads = query.shape[2], torch.get_num_threads() <= _MOST_THREADS_FOR_SINGLE_HEADS
    is_exact = query.dtype == torch.float32 and onednn.supports(torch.float32)
    singly = is_exact and has_few_threads and length >= _SHORTEST_FOR_SINGLE_HEADS
    if singly or (arithmetic.has_half and len(query) * length >= _FEWEST_TOKENS_FOR_PRODUCTS):
        context: Tensor = _AsProducts.apply(query, key, value, arithmetic, singly)  # type: ignore[no-untyped-call]
        return context
    return F.scaled_dot_product_attention(query.float(), key.float(), value.float())


def weights_of(query: Tensor, key: Tensor) -> Tensor:
    return _times(query * query.shape[-1] ** -0.5, key).softmax(-1)


class _AsProducts(torch.autograd.Function):
    """Goes backward in the precision that the other products do. `singly`, a head's weights stay in the cache."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, arithmetic: Arithmetic, singly: bool) -> Tensor:
        ctx.arithmetic, ctx.singly = arithmetic, singly
        kept, contexts = [], []
        for q, k, v in zip(*(_pieces(tensor, singly) for tensor in (query, key, value)), strict=True):
            contexts.append(_times(weights := weights_of(q, k), v.mT))
            kept += [weights] * any(ctx.needs_input_grad)
        ctx.save_for_backward(query, key, value, *kept)
        return _whole(contexts, like=query)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        dtype, (query, key, value, *kept) = ctx.arithmetic.backward, ctx.saved_tensors
        scale = query.shape[-1] ** -0.5
        inputs = [_pieces(tensor.to(dtype), ctx.singly) for tensor in (query * scale, key * scale, value, *gradients)]
        pieces = []
        for q, k, v, of_context, exact_weights in zip(*inputs, kept, strict=True):
            weights = exact_weights.to(dtype)
            of_scores = torch.ops.aten._softmax_backward_data(_times(of_context, v), weights, -1, dtype)
            pieces.append((_times(of_scores, k.mT), _across(of_scores, q), _across(weights, of_context)))
        return *(_whole(each, like=query) for each in zip(*pieces, strict=True)), None, None


def _pieces(tensor: Tensor, singly: bool) -> Sequence[Tensor]:
    return tensor.contiguous().flatten(0, 1).unbind() if singly else [tensor]


def _whole(pieces: Sequence[Tensor], like: Tensor) -> Tensor:
    return pieces[0] if pieces[0].dim() == like.dim() else torch.stack(list(pieces)).view(like.shape)


def _times(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.mT"""
    return onednn.linear(left, right) if left.dim() == 2 else left @ right.mT


def _across(square: Tensor, thin: Tensor) -> Tensor:
    """square.mT @ thin. oneDNN would copy a transposed left side, so that is the thin one."""
    return _times(thin.mT, square.mT).mT if thin.dim() == 2 else square.mT @ thin
