"""An Explain request's options, checked and with their defaults, before any work is done."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from igserve.runtime import limits
from igserve.runtime.arrays import Floats
from igserve.runtime.attribution import adaptive
from igserve.runtime.attribution.fixed import FixedRule
from igserve.runtime.attribution.path import IntegrationPath, Points, baseline_of
from igserve.runtime.attribution.rule import Rule
from igserve.runtime.attribution.target import Target
from igserve.runtime.errors import InvalidInputError, UnsupportedError
from igserve.runtime.inputs.window import Window
from igserve.runtime.rpcs import replies
from igserve.runtime.scheduling.scheduler import Lane
from igserve.runtime.served import ServedModel
from igserve.runtime.tasks.choice import task_for
from igserve.v1 import explainer_pb2 as pb

DEFAULT_TOLERANCE = 0.02
DEFAULT_MAX_STEPS = 256
DEFAULT_STEPS = 50
_USUAL_EVALUATIONS, _USUAL_EVALUATIONS_FROM_ZERO = 30, 75


class ExplainOptions:
    def __init__(self, model: ServedModel, request: pb.ExplainRequest, input_count: int) -> None:
        self._model = model
        model.forward_lane()  # refuses a model without a head
        span = request.span if request.HasField("span") else None
        self.task = task_for(model.manifest, request.task, input_count, span)
        self.target = Target(self.task.labels, request.target, request.against)
        replies.check_levels(model, request.levels)
        for name, enum in ("baseline", pb.Baseline), ("rule", pb.Rule), ("precision", pb.Precision), ("hold", pb.Hold):
            if getattr(request, name) not in enum.values():
                raise InvalidInputError(f"unknown {name} {getattr(request, name)}")
        if request.HasField("top_k") and not request.top_k:
            raise InvalidInputError("top_k must be at least 1")

        self.top_k = request.top_k
        self.levels = request.levels or [model.main_level]
        self.baseline = request.baseline or pb.BASELINE_MASK
        self._hold = request.hold
        if self.baseline == pb.BASELINE_ZERO and (request.hold or self.task.hypotheses):
            raise InvalidInputError("the zero baseline keeps no token: with hold or candidates, use mask or pad")
        self.rule = request.rule or (pb.RULE_GAUSS_LEGENDRE if request.HasField("steps") else pb.RULE_ADAPTIVE)
        is_adaptive = self.rule == pb.RULE_ADAPTIVE
        if is_adaptive and request.HasField("steps"):
            raise InvalidInputError("steps is for fixed rules and the secant rule; the adaptive rule takes max_steps")
        if not is_adaptive and (request.HasField("tolerance") or request.HasField("max_steps")):
            raise InvalidInputError("tolerance and max_steps are for the adaptive rule; the others take steps")
        self.is_secant = self.rule == pb.RULE_SECANT
        if self.is_secant and model.secant_refusal:
            raise UnsupportedError(model.secant_refusal)
        self.precision = model.precisions.for_rule(self.rule, request.precision)
        self.lanes: Mapping[pb.Precision, Lane[Any, Any]] = (
            model.secant_lanes if self.is_secant else model.gradient_lanes
        )
        self.predicted_ends = 0 if self.is_secant else 2  # forward passes for a window, before any gradient

        self.tolerance: float | None = None
        if is_adaptive:
            self.tolerance = request.tolerance if request.HasField("tolerance") else DEFAULT_TOLERANCE
            if not 0 < self.tolerance < 1:
                raise InvalidInputError(f"tolerance is a share between 0 and 1, such as 0.02, and is {self.tolerance}")
            self.most_steps = request.max_steps if request.HasField("max_steps") else DEFAULT_MAX_STEPS
            _check_steps("max_steps", self.most_steps, adaptive.FEWEST_STEPS)
        else:
            self.most_steps = request.steps if request.HasField("steps") else 1 if self.is_secant else DEFAULT_STEPS
            _check_steps("steps", self.most_steps, 2 if self.rule == pb.RULE_RIEMANN_TRAPEZOID else 1)

    @property
    def fewest_steps(self) -> int:
        """For each window, that give an answer."""
        return self.most_steps if self.tolerance is None else adaptive.FEWEST_STEPS

    @property
    def usual_steps(self) -> int:
        if self.tolerance is None:
            return self.most_steps
        return min(
            self.most_steps, _USUAL_EVALUATIONS_FROM_ZERO if self.baseline == pb.BASELINE_ZERO else _USUAL_EVALUATIONS
        )

    def usual_seconds(self, tokens: float) -> float:
        forward, lane = self._model.forward_lane(), self.lanes[self.precision]
        return tokens * (self.predicted_ends * forward.seconds_per_token + self.usual_steps * lane.seconds_per_token)

    def least_seconds(self, lengths: Sequence[int]) -> float:
        """A lower bound: a step includes a forward pass of its own."""
        step_cost = 1 if self._model.precisions.dtypes[self.precision].forward == torch.float32 else 0.1
        lane = self._model.forward_lane()
        tokens = sum(length + lane.row_cost.tokens(length) for length in lengths) / 2  # half of a long row's excess
        return lane.best_seconds_per_token * tokens * (self.predicted_ends + self.fewest_steps * step_cost)

    def check_input(self, item: pb.Input) -> None:
        if self._hold and not item.HasField("pair"):
            raise InvalidInputError("hold is for pairs")

    def baseline_for(self, window: Window) -> Window:
        varied = window.holding(side=int(self._hold == pb.HOLD_PAIR)) if self._hold else window
        return baseline_of(varied, self.baseline, self._model.manifest.inputs.special)

    def make_rule(self, paths: Sequence[IntegrationPath], to_reading: Callable[[Floats], Floats]) -> Rule[Points]:
        if self.tolerance is None:
            return FixedRule(paths, self.rule, self.most_steps, self.precision)
        pace = adaptive.NARROW if self._model.device.type == "cpu" else adaptive.WIDE
        is_mixed = self.precision == pb.PRECISION_MIXED
        return adaptive.AdaptiveRule(paths, self.tolerance, self.most_steps, pace, is_mixed, to_reading)


def _check_steps(name: str, steps: int, least: int) -> None:
    if steps < least:
        raise InvalidInputError(f"{name} must be at least {least}")
    limits.check("steps", steps)
