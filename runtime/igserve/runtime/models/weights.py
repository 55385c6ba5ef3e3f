"""Named float32 tensors, as a bundle stores them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

Weights = Mapping[str, Tensor]


class Affine(NamedTuple):
    weight: Tensor  # (outputs, inputs)
    bias: Tensor  # (outputs,); None in some of transformers' layers


def affine(weights: Weights, name: str) -> Affine:
    return Affine(weights[f"{name}.weight"], weights[f"{name}.bias"])


def frozen(tensor: Tensor) -> nn.Parameter:
    """Shares the tensor's memory, so that each module which uses it adds none."""
    return nn.Parameter(tensor, requires_grad=False)


def join(tensors: Sequence[Tensor]) -> Tensor:
    """A lone tensor is spared the copy, forward and backward."""
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))
