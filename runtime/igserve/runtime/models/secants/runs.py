"""Two runs of one model's own code: the first records its nonlinear operators' operands, and the second uses them."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from igserve.runtime.errors import UnsupportedError
from igserve.runtime.models.ops.attention import attend
from igserve.runtime.models.secants import attention, operators
from igserve.runtime.models.secants.operators import Ends, Upstream

Operator = Callable[..., Tensor]


class OperatorRule(NamedTuple):
    backward: Callable[..., Sequence[Tensor]]
    places: tuple[int, ...]  # of the arguments that depend on the input; with any others, the operator is left alone


def _spellings(names: str, backward: Callable[..., Sequence[Tensor]], *places: int) -> dict[Operator, OperatorRule]:
    owned = ((owner, name) for name in names.split() for owner in (torch, Tensor, F) if hasattr(owner, name))
    return {getattr(owner, name): OperatorRule(backward, places) for owner, name in owned}


_SECANTS: dict[Operator, OperatorRule] = {
    **_spellings("gelu relu relu6 leaky_relu elu silu mish softplus hardswish", operators.activation, 0),
    **_spellings("tanh sigmoid erf exp clamp clip", operators.activation, 0),
    **_spellings("pow __pow__ square sqrt rsqrt log reciprocal", operators.power, 0),
    **_spellings("mul multiply __mul__", operators.product, 0, 1),
    **_spellings("matmul __matmul__ bmm", operators.matrix_product, 0, 1),
    **_spellings("div divide __truediv__", operators.quotient, 0, 1),
    **_spellings("einsum", operators.einsum, 1, 2),
    **_spellings("layer_norm", operators.layer_norm, 0),
    **_spellings("softmax", operators.softmax, 0),
    **_spellings("scaled_dot_product_attention", attention.attention, 0, 1, 2),
    attend: OperatorRule(attention.packed_attention, (0, 1, 2)),
}
_LINEAR_THAT_SAVE_OPERANDS = {"gather", "index_select", "convolution"}


class Step(NamedTuple):
    operator: Operator
    operands: list[Tensor]


Recording = list[Step]


class _Run(TorchFunctionMode):
    """What depends on the input is known by its asking for a gradient."""

    def __torch_function__(
        self, func: Operator, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if (secant := _SECANTS.get(func)) is None or not torch.is_grad_enabled():
            return func(*args, **kwargs)
        if func is torch.einsum and not isinstance(args[1], Tensor):
            args = args[0], *args[1]
        places = tuple(place for place, each in enumerate(args) if isinstance(each, Tensor) and each.requires_grad)
        if places != secant.places:
            return func(*args, **kwargs)
        options = {name: value for name, value in kwargs.items() if name != "inplace"}
        return _Operation.apply(self, func, options, *args)  # type: ignore[no-untyped-call]

    def note(self, ctx: Any, step: Step) -> None:
        raise NotImplementedError


class StartRun(_Run):
    def __init__(self) -> None:
        super().__init__()
        self.recording: Recording = []

    def note(self, ctx: Any, step: Step) -> None:
        self.recording.append(Step(step.operator, [operand.detach() for operand in step.operands]))


class EndRun(_Run):
    """Its graph goes backward through the secants, with matrix products in `dtype`."""

    def __init__(self, recording: Recording, dtype: torch.dtype) -> None:
        super().__init__()
        self._steps, self._dtype = iter(recording), dtype

    def note(self, ctx: Any, step: Step) -> None:
        start = next(self._steps, None)
        if not start or start.operator != step.operator or start.operands[0].shape != step.operands[0].shape:
            raise UnsupportedError("the secant rule needs a model that runs the same operators on every input")
        ctx.dtype = self._dtype
        ctx.save_for_backward(*start.operands, *step.operands)


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: _Run, operator: Operator, options: dict[str, Any], *arguments: Any) -> Tensor:
        places = _SECANTS[operator].places
        run.note(ctx, Step(operator, [arguments[place] for place in places]))
        ctx.call = operator, [None if place in places else each for place, each in enumerate(arguments)], options
        output = operator(*(each.detach() if p in places else each for p, each in enumerate(arguments)), **options)
        return output.detach()  # or else a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (operator, constants, options), operands = ctx.call, ctx.saved_tensors
        backward, places = _SECANTS[operator]
        ends = dict(zip(places, map(Ends, operands, operands[len(places) :]), strict=True))
        arguments = [ends.get(place, each) for place, each in enumerate(constants)]
        results = backward(Upstream(gradients[0], operator, ctx.dtype), *arguments, **options)
        return None, None, None, *map(dict(zip(places, results, strict=True)).get, range(len(arguments)))


def operators_without_secant(output: Tensor) -> list[str]:
    """In a run's graph. A linear operator's backward has no use for anything that depends on the input."""
    names, seen, unvisited = set(), set(), [output.grad_fn]
    while unvisited:
        if (node := unvisited.pop()) is None or node in seen:
            continue
        seen.add(node)
        unvisited += [each for each, _ in node.next_functions]
        saved = [getattr(node, name) for name in dir(node) if name.startswith("_saved_")]
        if not hasattr(node, "call"):
            saved += getattr(node, "saved_tensors", ())
        if any(isinstance(each, Tensor) and each.requires_grad for each in saved):
            names.add(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"Backward\d*$", "", node.name())).lower())
    return sorted(names - _LINEAR_THAT_SAVE_OPERANDS)
