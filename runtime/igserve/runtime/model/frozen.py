"""Matrix products for Torch's own passes: frozen, fused, and in a precision that may change from pass to pass."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igserve.runtime.model import onednn
from igserve.runtime.model.weights import Affine

Product = Callable[[Tensor], Tensor]


class FrozenProducts:
    """Set `dtype` before each pass, forward or backward. The residual stream stays in float32."""

    def __init__(self) -> None:
        self.dtype = torch.float32

    def linear(self, affine: Affine) -> nn.Module:
        return FrozenLinear([affine], self)

    def projections(self, *affines: Affine) -> nn.Module:
        return FusedProjections(affines, self)


class FrozenLinear(nn.Module):
    """The outputs of all `affines`, side by side. Each copy of their weights is made when a pass first needs it."""

    def __init__(self, affines: Sequence[Affine], products: FrozenProducts) -> None:
        super().__init__()
        self.products = products
        self.weights, self.biases = zip(*affines, strict=True)
        self.product = cache(lambda dtype: _prepare(_join(self.weights, dtype), _join(self.biases, dtype)))
        self.transposed_product = cache(lambda dtype: _prepare(_join(self.weights, dtype).T, None))

    def forward(self, inputs: Tensor) -> Any:
        return _Multiply.apply(inputs, self)  # type: ignore[no-untyped-call]


class FusedProjections(FrozenLinear):
    def forward(self, inputs: Tensor) -> Sequence[Tensor]:
        return torch.chunk(super().forward(inputs), len(self.weights), dim=-1)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: FrozenLinear) -> Tensor:
        ctx.layer, dtype = layer, layer.products.dtype
        return layer.product(dtype)(inputs.to(dtype))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        dtype = ctx.layer.products.dtype
        product = ctx.layer.transposed_product(dtype)
        return product(gradients[0].to(dtype)), None  # autograd casts it to the input's dtype


def _join(tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    return (tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))).to(dtype)


def _prepare(weight: Tensor, bias: Tensor | None) -> Product:
    if weight.device.type == "cpu" and onednn.supports(weight.dtype):
        return onednn.prepacked(weight, bias)
    return partial(F.linear, weight=weight, bias=bias)
