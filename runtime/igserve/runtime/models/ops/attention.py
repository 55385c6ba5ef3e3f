"""Attention on a block of rows, in the form that is fastest for the device, the length and the precision.

On a CPU, Torch's fused kernel gains nothing from half precision, and on AMD its products run at half oneDNN's rate.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import wrap_torch_function

from igserve.runtime.models.ops import onednn
from igserve.runtime.models.precision import Arithmetic

_FEWEST_TOKENS_FOR_PRODUCTS = 128  # each shape needs kernels of its own, which a smaller block does not repay
_SHORTEST_FOR_SINGLE_HEADS, _MOST_THREADS_FOR_SINGLE_HEADS = 320, 4  # or one head is too little work to share


@wrap_torch_function(lambda query, key, value, arithmetic: (query, key, value))  # so that it has a secant of its own
def attend(query: Tensor, key: Tensor, value: Tensor, arithmetic: Arithmetic) -> Tensor:
    """On (rows, heads, length, size)."""
    if not query.is_cpu:
        return F.scaled_dot_product_attention(query, key, value)
    singly = suits_single_heads(query)
    if singly or (arithmetic.has_half and repays_half(query)):
        context: Tensor = _AsProducts.apply(query, key, value, arithmetic, singly)  # type: ignore[no-untyped-call]
        return context
    return F.scaled_dot_product_attention(query.float(), key.float(), value.float())


def repays_half(query: Tensor) -> bool:
    return len(query) * query.shape[2] >= _FEWEST_TOKENS_FOR_PRODUCTS


def suits_single_heads(query: Tensor) -> bool:
    is_exact = query.is_cpu and query.dtype == torch.float32 and onednn.supports(torch.float32)
    has_few_threads = torch.get_num_threads() <= _MOST_THREADS_FOR_SINGLE_HEADS
    return is_exact and has_few_threads and query.shape[2] >= _SHORTEST_FOR_SINGLE_HEADS


def weights_of(query: Tensor, key: Tensor) -> Tensor:
    return times(query * query.shape[-1] ** -0.5, key).softmax(-1)


class _AsProducts(torch.autograd.Function):
    """Goes backward in the precision that the other products do. `singly`, a head's weights stay in the cache."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, arithmetic: Arithmetic, singly: bool) -> Tensor:
        ctx.arithmetic, ctx.singly = arithmetic, singly
        kept, contexts = [], []
        for q, k, v in zip(*(pieces(tensor, singly) for tensor in (query, key, value)), strict=True):
            contexts.append(times(weights := weights_of(q, k), v.mT))
            kept += [weights] * any(ctx.needs_input_grad)
        ctx.save_for_backward(query, key, value, *kept)
        return whole(contexts, like=query)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        dtype, (query, key, value, *kept) = ctx.arithmetic.backward, ctx.saved_tensors
        scale = query.shape[-1] ** -0.5
        inputs = [pieces(tensor.to(dtype), ctx.singly) for tensor in (query * scale, key * scale, value, *gradients)]
        results = []
        for q, k, v, of_context, exact_weights in zip(*inputs, kept, strict=True):
            weights = exact_weights.to(dtype)
            slopes = of_scores(times(of_context, v), weights)
            results.append((times(slopes, k.mT), across(slopes, q), across(weights, of_context)))
        return *(whole(each, like=query) for each in zip(*results, strict=True)), None, None


def of_scores(of_weights: Tensor, weights: Tensor) -> Tensor:
    """A gradient, back through softmax."""
    gradient: Tensor = torch.ops.aten._softmax_backward_data(of_weights, weights, -1, weights.dtype)
    return gradient


def pieces(tensor: Tensor, singly: bool) -> Sequence[Tensor]:
    return tensor.contiguous().flatten(0, 1).unbind() if singly else [tensor]


def whole(parts: Sequence[Tensor], like: Tensor) -> Tensor:
    return parts[0] if parts[0].dim() == like.dim() else torch.stack(list(parts)).view(like.shape)


def times(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.mT"""
    return (
        onednn.linear(left, right)
        if left.dim() == 2 and left.is_cpu and onednn.supports(left.dtype)
        else left @ right.mT
    )


def across(square: Tensor, thin: Tensor) -> Tensor:
    """square.mT @ thin. `times` would copy a transposed left side, so that is the thin one. In half precision, Torch's
    own product is oneDNN's."""
    return times(thin.mT, square.mT).mT if thin.dim() == 2 and thin.dtype == torch.float32 else square.mT @ thin
