"""Matrix products for Torch's own passes: frozen, fused, and in an arithmetic that may change from pass to pass."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Final, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igserve.runtime.models.bert.packed import join
from igserve.runtime.models.ops import onednn
from igserve.runtime.models.weights import Affine

SPLIT: Final = "split"  # float32 in and out, by bfloat16 products of high and low halves; only on CUDA

Arithmetic = torch.dtype | Literal["split"]
Product = Callable[[Tensor], Tensor]


class FrozenProducts:
    """Set `arithmetic` before each pass, forward or backward. The residual stream stays in float32."""

    def __init__(self) -> None:
        self.arithmetic: Arithmetic = torch.float32
        self.has_half = False  # whether any direction of this pass is in half precision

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
        self.product = cache(lambda arithmetic: _prepare(join(self.weights), join(self.biases), arithmetic))
        self.transposed_product = cache(lambda arithmetic: _prepare(join(self.weights).T, None, arithmetic))

    def forward(self, inputs: Tensor) -> Any:
        if not inputs.requires_grad:  # a forward pass is spared autograd's overhead
            return self.product(self.products.arithmetic)(inputs)
        return _Multiply.apply(inputs, self)  # type: ignore[no-untyped-call]


class FusedProjections(FrozenLinear):
    def forward(self, inputs: Tensor) -> Sequence[Tensor]:
        return torch.chunk(super().forward(inputs), len(self.weights), dim=-1)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: FrozenLinear) -> Tensor:
        ctx.layer = layer
        return layer.product(layer.products.arithmetic)(inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        product = ctx.layer.transposed_product(ctx.layer.products.arithmetic)
        return product(gradients[0]), None  # autograd casts it to the input's dtype


def _prepare(weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> Product:
    if not isinstance(arithmetic, torch.dtype):
        assert bias is not None  # it only goes forward
        return _split_product(weight, bias)
    weight, bias = weight.to(arithmetic), None if bias is None else bias.to(arithmetic)
    if weight.is_cpu and onednn.supports(arithmetic):
        return onednn.prepacked(weight, bias)
    return lambda inputs: F.linear(inputs.to(arithmetic), weight, bias)


def _split_product(weight: Tensor, bias: Tensor) -> Product:
    """(high + low)(high + low), less low x low, is good to 16 bits, at several times a GPU's float32 rate."""
    high, low, _ = _halves(weight).unbind(1)
    stacked = torch.cat([high, high, low], dim=1).T
    return lambda inputs: torch.mm(_halves(inputs).flatten(1), stacked, out_dtype=torch.float32).add_(bias)


def _halves(matrix: Tensor) -> Tensor:
    """(rows, 3, columns): high, low and high again."""
    halves = matrix.new_empty((len(matrix), 3, matrix.shape[1]), dtype=torch.bfloat16)
    halves[:, ::2] = matrix[:, None]
    torch.sub(matrix, halves[:, 0], out=halves[:, 1])
    return halves
