"""Packed batches on CUDA. Rows' bounds are data on the device, so one CUDA graph serves every layout that fits it.

Torch's private attention operators stay in this file: the public ones take no rows of different lengths in float32.
"""

from typing import Any

import torch
from torch import Tensor

from igserve.runtime.model.frozen import SPLIT, FrozenProducts


class VarlenBatch:
    """`bounds` is (rows + 1,), and may end in empty rows. Tokens past the last bound give garbage, and keep it."""

    def __init__(self, bounds: Tensor, longest: int, products: FrozenProducts) -> None:
        self._bounds, self._longest, self._products = bounds, longest, products
        self._is_real = bounds.diff() > 0
        self._starts = (bounds[:-1] * self._is_real).long()
        self._first_token_bounds = torch.cat([bounds[:1], self._is_real.cumsum(0, dtype=bounds.dtype)])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, heads: int, head_size: int) -> Tensor:
        by_head = [tensor.unflatten(1, (heads, head_size)) for tensor in (query, key, value)]
        if self._products.arithmetic == SPLIT:
            context: Tensor = _HalfBackward.apply(self, *by_head)  # type: ignore[no-untyped-call]
            return context.flatten(1)
        return self.fused(*by_head).flatten(1)

    def first_tokens(self, hidden: Tensor) -> Tensor:
        return hidden.index_select(0, self._starts).where(self._is_real[:, None], 0)  # stops empty rows' gradients

    def fused(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """On (tokens, heads, size); in the last layer, the query is (rows, heads, size)."""
        layout = self._bounds, self._bounds, self._longest, self._longest
        if len(query) < len(key):
            layout = self._first_token_bounds, self._bounds, 1, self._longest
        context: Tensor
        if query.dtype != torch.float32 and torch.cuda.get_device_capability(query.device) >= (8, 0):
            context = torch.ops.aten._flash_attention_forward(query, key, value, *layout, 0.0, False, False)[0]
            return context
        inputs = query[None], key[None], value[None], None
        context = torch.ops.aten._efficient_attention_forward(*inputs, *layout, 0.0, 0, query.requires_grad)[0]
        return context[0]


class _HalfBackward(torch.autograd.Function):
    """Going forward again and backward in bfloat16 takes a fraction of a float32 backward pass."""

    @staticmethod
    def forward(ctx: Any, batch: VarlenBatch, *inputs: Tensor) -> Tensor:
        ctx.batch = batch
        ctx.save_for_backward(*(tensor.bfloat16() for tensor in inputs))
        return batch.fused(*(tensor.detach() for tensor in inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [tensor.detach().requires_grad_() for tensor in ctx.saved_tensors]
        with torch.enable_grad():
            context = ctx.batch.fused(*inputs)
        return None, *torch.autograd.grad(context, inputs, gradients[0].bfloat16())
