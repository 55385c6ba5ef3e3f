"""The secants of the nonlinear operators, but for attention's.

A secant J has J (u1 - u0) = f(u1) - f(u0), and tends to the derivative as the ends meet. Each function here takes the
output's gradient and the operator's own arguments, with `Ends` for those that depend on the input, and gives their
gradients. Autograd sums away any broadcasting.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_NEARLY_MEET = 1e-3  # relative; any closer, and rounding would swamp the difference
_ELEMENTS_IN_CACHE = 2**17
MASKED = -1e30  # a score; finite, as a padding token may have nothing to attend to
BITS = math.log2(math.e)  # in a natural logarithm's unit. On a CPU, `exp2` can be four times as fast as `exp`.


class Ends(NamedTuple):
    """An operand at both ends of an interval."""

    start: Tensor
    end: Tensor

    def mean(self) -> Tensor:
        return torch.lerp(self.start, self.end, 0.5)


class Upstream(NamedTuple):
    gradient: Tensor  # of the operator's output
    operator: Callable[..., Tensor]
    dtype: torch.dtype  # for matrix products


def activation(upstream: Upstream, inputs: Ends, *arguments: Any, **options: Any) -> Sequence[Tensor]:
    """Any element-wise function that bends on a scale of about one."""
    return [_elementwise(lambda each: upstream.operator(each, *arguments, **options), upstream.gradient, inputs, 1)]


def power(upstream: Upstream, inputs: Ends, *arguments: Any) -> Sequence[Tensor]:
    """Any that bends on the scale of its input, and may have no value past zero."""
    return [_elementwise(lambda each: upstream.operator(each, *arguments), upstream.gradient, inputs, 1e-30)]


def _elementwise(function: Callable[[Tensor], Tensor], gradient: Tensor, inputs: Ends, least_scale: float) -> Tensor:
    """Where the ends nearly meet, the start is moved a little way off."""
    result = torch.empty(gradient.shape, device=gradient.device)
    size = _ELEMENTS_IN_CACHE if gradient.is_cpu else gradient.numel()
    pieces = (tensor.reshape(-1).split(size) for tensor in (*inputs, gradient, result))
    for start, end, of_output, of_input in zip(*pieces, strict=True):
        least = end.abs().clamp_(min=least_scale).mul_(_NEARLY_MEET)
        start = torch.addcmul(start, (end - start).abs_().lt_(least), least, value=-2)  # `where` is ten times as slow
        torch.mul(function(end).sub_(function(start)).div_(end - start), of_output, out=of_input)
    return result


def product(upstream: Upstream, left: Ends, right: Ends) -> Sequence[Tensor]:
    return upstream.gradient * right.mean(), upstream.gradient * left.mean()


def matrix_product(upstream: Upstream, left: Ends, right: Ends) -> Sequence[Tensor]:
    return upstream.gradient @ right.mean().mT, left.mean().mT @ upstream.gradient


def einsum(upstream: Upstream, equation: str, left: Ends, right: Ends) -> Sequence[Tensor]:
    means = left.mean().requires_grad_(), right.mean().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(torch.einsum(equation, *means), means, upstream.gradient)


def quotient(upstream: Upstream, top: Ends, bottom: Ends) -> Sequence[Tensor]:
    """The product's rule, on top = quotient x bottom."""
    of_top = upstream.gradient / bottom.mean()
    return of_top, -of_top * Ends(top.start / bottom.start, top.end / bottom.end).mean()


def layer_norm(
    upstream: Upstream,
    inputs: Ends,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Sequence[Tensor]:
    """The quotient's rule, on centred / deviation. It stays well conditioned where one end has no deviation at all."""
    features = list(range(-len(shape), 0))
    (start, _, start_scale), (end, _, end_scale) = (torch.native_layer_norm(u, shape, None, None, eps) for u in inputs)
    deviation = (1 / start_scale + 1 / end_scale) / 2
    of_normalised = upstream.gradient / deviation if weight is None else (upstream.gradient * weight).div_(deviation)
    of_deviation = ((start + end).mul_(of_normalised)).mean(features, keepdim=True) / -2
    direction = start.lerp_(end, start_scale / (start_scale + end_scale))  # the mean of the centred, over `deviation`
    return [of_normalised.sub_(of_normalised.mean(features, keepdim=True)).addcmul_(direction, of_deviation)]


def softmax(upstream: Upstream, scores: Ends, dim: int, *_: Any, **__: Any) -> Sequence[Tensor]:
    _mean, log_mean = softmax_means(Ends(*(each.clamp(min=MASKED).mul_(BITS) for each in scores)), dim)
    weighted = log_mean * upstream.gradient
    return [weighted.addcmul_(log_mean, weighted.sum(dim, keepdim=True) / log_mean.sum(dim, keepdim=True), value=-1)]


def softmax_means(scores: Ends, dim: int) -> tuple[Tensor, Tensor]:
    """The mean of two softmaxes, and their logarithmic mean, (p1 - p0) / (log p1 - log p0), which gives way to the
    other as they meet. The scores are in bits, and are overwritten."""
    start, end = (each.sub_(each.amax(dim, keepdim=True)) for each in scores)
    gap = end - start
    start_total, end_total = (each.exp2_().sum(dim, keepdim=True) for each in scores)
    gap.sub_((end_total / start_total).log2_())
    change = end.div_(end_total).sub_(start.div_(start_total))
    mean = start.add_(change, alpha=0.5)
    # (change x gap + mean x e) / (gap x gap + e), with the gap in natural units, and e tiny
    blend = change.mul_(gap).add_(mean, alpha=_NEARLY_MEET**2 / BITS)
    return mean, blend.div_(torch.addcmul(gap.new_tensor(_NEARLY_MEET**2 / BITS), gap, gap, value=1 / BITS, out=gap))
