"""Matrix products on weights that never change: laid out once for each format, and with no gradient of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igserve.runtime.models.ops import onednn
from igserve.runtime.models.precision import Arithmetic, Format
from igserve.runtime.models.weights import Affine, join

Product = Callable[[Tensor], Tensor]


class FrozenProducts:
    def linear(self, affine: Affine) -> nn.Module:
        return FrozenLinear([affine])

    def projections(self, *affines: Affine) -> nn.Module:
        return FusedProjections(affines)


class FrozenLinear(nn.Module):
    """The outputs of all `affines`, side by side. Each copy of their weights is made when a pass first needs it."""

    def __init__(self, affines: Sequence[Affine]) -> None:
        super().__init__()
        self.weights, self.biases = zip(*affines, strict=True)
        self._products: dict[tuple[Format, bool], Product] = {}

    def forward(self, inputs: Tensor, arithmetic: Arithmetic) -> Any:
        if not inputs.requires_grad:  # a forward pass is spared autograd's overhead
            return self.product(arithmetic.forward)(inputs)
        return _Multiply.apply(inputs, self, arithmetic)  # type: ignore[no-untyped-call]

    def product(self, number_format: Format, transposed: bool = False) -> Product:
        if (key := (number_format, transposed)) not in self._products:
            weight, has_bias = join(self.weights), not transposed and self.biases[0] is not None
            self._products[key] = _prepare(
                weight.T if transposed else weight, join(self.biases) if has_bias else None, number_format
            )
        return self._products[key]


class FusedProjections(FrozenLinear):
    def forward(self, inputs: Tensor, arithmetic: Arithmetic) -> Sequence[Tensor]:
        return torch.chunk(super().forward(inputs, arithmetic), len(self.weights), dim=-1)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: FrozenLinear, arithmetic: Arithmetic) -> Tensor:
        ctx.layer, ctx.arithmetic = layer, arithmetic
        return layer.product(arithmetic.forward)(inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        product = ctx.layer.product(ctx.arithmetic.backward, transposed=True)
        return product(gradients[0]), None, None  # autograd casts it to the input's dtype


def _prepare(weight: Tensor, bias: Tensor | None, dtype: Format) -> Product:
    if not isinstance(dtype, torch.dtype):
        assert bias is not None  # it only goes forward
        return _split_product(weight, bias)
    weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    if weight.is_cpu and onednn.supports(dtype):
        return onednn.prepacked(weight, bias)
    return lambda inputs: F.linear(inputs.to(dtype), weight, bias)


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
