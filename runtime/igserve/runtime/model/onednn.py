"""Matrix products on weights that are laid out for oneDNN once. Torch's private operators stay in this file."""

from typing import Any

import torch
from torch import Tensor, nn

from igserve.runtime.model.weights import Affine

_TYPICAL_ROWS = 512  # guides the choice of layout; any number of rows works


def supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if dtype == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    return True


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    return packed


def _product(inputs: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), packed, bias, "none", [], "")
    return outputs


class PrepackedLinear(nn.Module):
    """A frozen linear layer. The transpose is packed too, as the backward pass multiplies by it."""

    def __init__(self, affine: Affine) -> None:
        super().__init__()
        self.packed = _pack(affine.weight)
        self.packed_transpose = _pack(affine.weight.T)
        self.bias = affine.bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = _FrozenProduct.apply(inputs.to(self.bias.dtype), self)  # type: ignore[no-untyped-call]
        return outputs


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: PrepackedLinear) -> Tensor:
        ctx.layer = layer
        return _product(inputs, layer.packed, layer.bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _product(gradients[0], ctx.layer.packed_transpose, None), None
