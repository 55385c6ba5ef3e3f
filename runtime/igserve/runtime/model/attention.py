"""Attention for gradient passes, on a CPU, in the form that is fastest."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from igserve.runtime.model.frozen import FrozenProducts

_SHORTEST_FOR_PRODUCTS = 128  # on shorter rows, attention is too small a part for it to matter


def attend(query: Tensor, key: Tensor, value: Tensor, products: FrozenProducts) -> Tensor:
    """On (rows, heads, length, size). A CPU's fused kernel gains nothing from half precision, but its products do."""
    if products.has_half and query.shape[2] >= _SHORTEST_FOR_PRODUCTS:
        context: Tensor = _AsProducts.apply(query, key, value, products)  # type: ignore[no-untyped-call]
        return context
    return F.scaled_dot_product_attention(query.float(), key.float(), value.float())


def weights_of(query: Tensor, key: Tensor) -> Tensor:
    weights: Tensor = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1)
    return weights


class _AsProducts(torch.autograd.Function):
    """Goes backward in the precision that the other products do."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, products: FrozenProducts) -> Tensor:
        weights, ctx.products = weights_of(query, key), products
        ctx.save_for_backward(query, key, value, weights)
        return weights @ value

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        dtype = ctx.products.arithmetic
        query, key, value, weights, of_context = (tensor.to(dtype) for tensor in (*ctx.saved_tensors, *gradients))
        of_scores = torch.ops.aten._softmax_backward_data(of_context @ value.mT, weights, -1, dtype)
        scale = query.shape[-1] ** -0.5
        return of_scores @ key * scale, of_scores.mT @ query * scale, weights.mT @ of_context, None
