"""Matrix products on weights that are laid out for oneDNN once. Torch's private operators stay in this file."""

from collections.abc import Callable

import torch
from torch import Tensor

_TYPICAL_ROWS = 512  # guides the choice of layout; any number of rows works


def supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if dtype == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    return True


def prepacked(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """`F.linear` with this weight and bias, and with no gradient."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), packed, bias, "none", [], "")
