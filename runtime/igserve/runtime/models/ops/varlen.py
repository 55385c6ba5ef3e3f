"""Packed batches on CUDA. Rows' bounds are data on the device, so one CUDA graph serves every layout that fits it.

Torch's private attention operators stay in this file: the public ones take no rows of different lengths in float32.
"""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from igserve.runtime.models.precision import SPLIT, Arithmetic

Layout = tuple[Tensor, Tensor, int, int]  # the bounds of the queries and of the keys, and the most of each in a row

_HEAD_SIZE_STEP = 8  # that the kernels demand


class VarlenBatch:
    """`bounds` is (rows + 1,), and may end in empty rows. Tokens past the last bound give garbage, and keep it."""

    def __init__(self, bounds: Tensor, longest: int) -> None:
        self._bounds, self._longest = bounds, longest
        self._is_real = bounds.diff() > 0
        self._starts = (bounds[:-1] * self._is_real).long()
        self._first_token_bounds = torch.cat([bounds[:1], self._is_real.cumsum(0, dtype=bounds.dtype)])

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
        by_head = [tensor.unflatten(1, (heads, head_size)) for tensor in (query, key, value)]
        layout = self._bounds, self._bounds, self._longest, self._longest
        if first_token_only:
            layout = self._first_token_bounds, self._bounds, 1, self._longest
        if arithmetic.forward == SPLIT:
            context: Tensor = _HalfBackward.apply(layout, *by_head)  # type: ignore[no-untyped-call]
            return context.flatten(1)
        return _fused(layout, *by_head).flatten(1)

    def first_tokens(self, hidden: Tensor) -> Tensor:
        return hidden.index_select(0, self._starts).masked_fill(~self._is_real[:, None], 0)  # and so their gradients


def _fused(layout: Layout, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """On (tokens, heads, size); in the last layer, the query is (rows, heads, size)."""
    size = query.shape[2]
    if not (padding := -size % _HEAD_SIZE_STEP):
        return _kernel(query, key, value, layout, size**-0.5)
    query, key, value = (F.pad(tensor, (0, padding)) for tensor in (query, key, value))
    return _kernel(query, key, value, layout, size**-0.5)[..., :size]


def _kernel(query: Tensor, key: Tensor, value: Tensor, layout: Layout, scale: float) -> Tensor:
    operators = torch.ops.aten
    if query.dtype != torch.float32 and torch.cuda.get_device_capability(query.device) >= (8, 0):
        outputs = operators._flash_attention_forward(query, key, value, *layout, 0.0, False, False, scale=scale)
    else:
        inputs = query[None], key[None], value[None], None
        outputs = operators._efficient_attention_forward(*inputs, *layout, 0.0, 0, query.requires_grad, scale=scale)
    return cast(Tensor, outputs[0].view(query.shape))


class _HalfBackward(torch.autograd.Function):
    """Going forward again and backward in bfloat16 takes a fraction of a float32 backward pass."""

    @staticmethod
    def forward(ctx: Any, layout: Layout, *inputs: Tensor) -> Tensor:
        ctx.layout = layout
        ctx.save_for_backward(*(tensor.bfloat16() for tensor in inputs))
        return _fused(layout, *(tensor.detach() for tensor in inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [tensor.detach().requires_grad_() for tensor in ctx.saved_tensors]
        with torch.enable_grad():
            context = _fused(ctx.layout, *inputs)
        return None, *torch.autograd.grad(context, inputs, gradients[0].bfloat16())
