"""One Explain call, from its checked options to its reply."""

import asyncio

import numpy as np

from igserve.runtime import limits, replies
from igserve.runtime.attribution.fixed import Integral, integrate_fixed
from igserve.runtime.attribution.path import Path, baseline_of
from igserve.runtime.attribution.quadrature import points_and_weights
from igserve.runtime.attribution.target import check_labels, target_weights
from igserve.runtime.attribution.units import Units
from igserve.runtime.errors import InvalidInputError, UnsupportedError
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.scheduler import Run, Scheduler
from igserve.runtime.served import ServedModel, precision_name
from igserve.v1 import explainer_pb2 as pb

DEFAULT_STEPS = 50


class Explanation:
    def __init__(self, model: ServedModel, request: pb.ExplainRequest) -> None:
        """Refuses bad options before any work is done."""
        self._model, self._request = model, request
        self._forward_lane = model.forward_lane()
        check_labels(model.manifest.labels, request.target, request.against)
        replies.check_levels(model, request.levels)
        for name, enum in ("baseline", pb.Baseline), ("rule", pb.Rule), ("precision", pb.Precision):
            if getattr(request, name) not in enum.values():
                raise InvalidInputError(f"unknown {name} {getattr(request, name)}")
        if request.HasField("top_k") and not request.top_k:
            raise InvalidInputError("top_k must be at least 1")
        self._steps = request.steps if request.HasField("steps") else DEFAULT_STEPS
        limits.check("steps", self._steps, limits.STEPS)
        self._reply = pb.ExplainResponse(
            against=request.against or None,
            baseline=request.baseline or pb.BASELINE_MASK,
            rule=request.rule or pb.RULE_GAUSS_LEGENDRE,
            precision=request.precision or model.precision,
        )
        self._gradient_lane = model.gradient_lane(self._reply.precision)

    async def compute(self, scheduler: Scheduler, reading: Reading) -> pb.ExplainResponse:
        alphas, weights = await asyncio.to_thread(points_and_weights, self._reply.rule, self._steps)
        paths = await self._choose_paths(scheduler, reading)
        integral = await integrate_fixed(scheduler, self._gradient_lane, paths, alphas, weights)
        await asyncio.to_thread(self._add_scores, reading, integral)
        return self._reply

    async def _choose_paths(self, scheduler: Scheduler, reading: Reading) -> list[Path]:
        """Both ends go through Predict's own backend, so F(x) is the served logit in every precision."""
        reply, manifest, windows = self._reply, self._model.manifest, reading.windows
        baselines = [baseline_of(window, reply.baseline, manifest.inputs.special) for window in windows]
        logits, _ = await scheduler.run(self._forward_lane, [Run(end, 1, len(end)) for end in windows + baselines])
        reply.prediction.CopyFrom(replies.describe_prediction(self._model, reading, logits[: len(windows)]))
        reply.target = self._request.target or reply.prediction.label
        target = target_weights(manifest.labels, reply.target, reply.against)
        reply.input_score = float(target @ reply.prediction.logits)
        reply.baseline_score = float(target @ replies.mean_logits(reading, logits[len(windows) :]))
        return [Path(baseline, window, target) for baseline, window in zip(baselines, windows, strict=True)]

    def _add_scores(self, reading: Reading, integral: Integral) -> None:
        reply = self._reply
        scores = np.concatenate(
            [share * own for share, own in zip(reading.window_shares, integral.scores, strict=True)]
        )
        if not np.isfinite(scores).all():
            raise UnsupportedError(f"the gradients are not finite in {precision_name(reply.precision)}")
        reply.special_score = scores[~reading.is_content].sum()
        reply.delta = scores.sum() - (reply.input_score - reply.baseline_score)
        reply.evaluations, reply.passes = integral.evaluations, integral.passes
        levels = self._request.levels or [pb.LEVEL_NODE if reading.nodes else pb.LEVEL_WORD]
        replies.add_units(reply, self._model, Units(reading, scores, self._request.top_k), levels)
