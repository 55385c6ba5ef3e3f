"""Explain and ExplainStream: a rule chooses points, a lane computes them, and the rule sums them, round by round."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import Message

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.path import TOTAL, IntegrationPath, Sample, baseline_of
from igserve.runtime.attribution.rule import Round
from igserve.runtime.attribution.target import target_weights
from igserve.runtime.errors import DeadlineError, UnsupportedError
from igserve.runtime.inputs.markup import roll_up
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.models.precision import name_of
from igserve.runtime.rpcs import replies
from igserve.runtime.rpcs.context import Context
from igserve.runtime.rpcs.explain_options import DEFAULT_MAX_STEPS, ExplainOptions
from igserve.runtime.rpcs.units import Units
from igserve.runtime.scheduling.scheduler import Job, Rows
from igserve.v1 import explainer_pb2 as pb

Result = TypeVar("Result")

_TICK_SECONDS = 0.5
_REPLY_SECONDS, _REPLY_SHARE = 0.05, 0.03  # of the time allowed: kept back to build the reply and send it
_FORWARD_COST = 0.5  # of a gradient's


class Explain:
    def __init__(self, context: Context, request: pb.ExplainRequest) -> None:
        self._context, self._request, self._options = context, request, ExplainOptions(context.model, request)

    def device_seconds(self) -> float:
        model, options = self._context.model, self._options
        pace = 2 * model.forward_lane().seconds_per_token
        pace += options.usual_steps * model.gradient_lanes[options.precision].seconds_per_token
        return pace * model.forecast.tokens([self._request.input], self._request.read)

    async def messages(self) -> AsyncGenerator[Message]:
        explanation = await self._start()
        async for _ in explanation.advance():
            pass
        yield await explanation.reply(is_final=True)

    async def _start(self) -> "_Explanation":
        reading = await self._context.read(self._request.input, self._request.read)
        return _Explanation(self._context, self._options, reading)


class ExplainStream(Explain):
    def __init__(self, context: Context, request: pb.ExplainStreamRequest) -> None:
        super().__init__(context, request.request)

    async def messages(self) -> AsyncGenerator[Message]:
        explanation = await self._start()
        async with aclosing(explanation.advance()) as events:
            async for has_new_answer in events:
                best = await explanation.reply(is_final=False) if has_new_answer else None
                yield pb.ExplainStreamResponse(progress=explanation.progress(), explanation=best)
        done = pb.Progress(fraction_done=1, seconds_left=0)
        yield pb.ExplainStreamResponse(progress=done, explanation=await explanation.reply(is_final=True))


class _Explanation:
    """It runs a rule's rounds against the clock, and can report at any time."""

    def __init__(self, context: Context, options: ExplainOptions, reading: Reading) -> None:
        self._context, self._model, self._options, self._reading = context, context.model, options, reading
        deadline = context.call.deadline
        self._started = time.monotonic()
        self._stop_at = self._started + (deadline - self._started) * (1 - _REPLY_SHARE) - _REPLY_SECONDS
        self._model.gradient_lanes[options.precision].row_cost.check(max(map(len, reading.windows)))
        least = options.least_seconds([len(window) for window in reading.windows])
        if self._started + least > deadline:
            raise self._out_of_time(f"it takes at least {least:.3g} s, and {deadline - self._started:.3g} s are left")

        self._reply = pb.ExplainResponse(
            against=options.against or None, baseline=options.baseline, rule=options.rule, tolerance=options.tolerance
        )
        self._work_done = 0.0  # in gradient rows, like the next
        self._work_expected = len(reading.windows) * (2 * _FORWARD_COST + options.fewest_steps)

    async def advance(self) -> AsyncGenerator[bool]:
        """Works until it is done or out of time. Yields True when there is a new answer and more is to come, and
        False now and then in between."""
        caller = self._context.caller
        windows, special = self._reading.windows, self._model.manifest.inputs.special
        baselines = [baseline_of(window, self._options.baseline, special) for window in windows]
        # Both ends go through Predict's own backend, so F(x) is the served logit in every precision.
        ends = caller.submit(self._model.forward_lane(), [Rows(end, 1, len(end)) for end in windows + baselines])
        async with aclosing(self._wait_for(ends, _FORWARD_COST, math.inf)) as ticks:
            async for _ in ticks:
                yield False
        target = self._choose_target(ends.results[: len(windows)], ends.results[len(windows) :])
        shares = self._reading.window_shares.tolist()
        paths = [IntegrationPath(b, x, target, share) for b, x, share in zip(baselines, windows, shares, strict=True)]

        self._rule = await self._aside(self._options.make_rule, paths)
        round_, stop_at = self._rule.next_round(), self._stop_at
        while round_ and time.monotonic() < stop_at:
            self._work_expected = len(windows) * 2 * _FORWARD_COST + self._rule.expected_evaluations()
            rows = [Rows(points, len(points.alphas), len(points.path.window)) for points in round_.points]
            lane = self._model.probe_lane if round_.is_probe else self._model.gradient_lanes[round_.precision]
            job = caller.submit(lane, rows)
            async with aclosing(self._wait_for(job, 1, stop_at)) as ticks:
                async for _ in ticks:
                    yield False
            self._reply.passes += job.passes
            summing_since = time.monotonic()
            round_ = await self._aside(self._record, round_, list(job.results))
            stop_at = self._stop_at - 2 * (time.monotonic() - summing_since)  # the last round must be summed too
            if round_ and self._rule.has_answer():
                yield True
        if not self._rule.has_answer():
            raise self._out_of_time("not even a rough answer was ready")

    def progress(self) -> pb.Progress:
        fraction = min(self._work_done / self._work_expected, 0.99)
        now = time.monotonic()
        left = min((now - self._started) * (1 / fraction - 1), max(0, self._stop_at - now)) if fraction else None
        return pb.Progress(fraction_done=fraction, seconds_left=left)

    async def reply(self, is_final: bool) -> pb.ExplainResponse:
        reply, outcome = await self._aside(self._build_reply, is_final), self._context.call.outcome
        if is_final:
            outcome.evaluations = reply.evaluations
            outcome.converged = reply.converged if reply.HasField("converged") else None
        return reply

    async def _aside(self, work: Callable[..., Result], *arguments: object) -> Result:
        """In a thread, unless the call is so small that the hop would cost as much as the work."""
        reading = self._reading
        is_small = len(reading.windows) == 1 and not reading.markup and self._options.most_steps <= DEFAULT_MAX_STEPS
        return work(*arguments) if is_small else await asyncio.to_thread(work, *arguments)

    def _build_reply(self, is_final: bool) -> pb.ExplainResponse:
        integral, reply = self._rule.integral(), pb.ExplainResponse()
        reply.CopyFrom(self._reply)
        if integral.error_estimate is not None:
            reply.error_estimate, reply.converged = integral.error_estimate, integral.converged
        reply.precision = integral.precision
        reply.special_score = integral.scores[TOTAL, ~self._reading.is_content].sum()
        reply.delta = integral.scores[TOTAL].sum() - (reply.input_score - reply.baseline_score)
        units = Units(self._reading, integral.scores, self._options.top_k)
        reply.absolute_total = units.absolute_total()
        units.add_to(reply, self._options.levels, self._model.reader.tokenizer)
        if is_final and self._reading.markup:
            reply.markup.CopyFrom(self._reading.markup)
            roll_up(reply.markup, units.node_scores())
        return reply

    async def _wait_for(self, job: Job[Any], row_cost: float, stop_at: float) -> AsyncGenerator[None]:
        """Yields at each tick. At `stop_at`, the job is left with the rows that it has."""
        done_before, finished = self._work_done, asyncio.wrap_future(job.future)
        try:
            while (seconds_left := stop_at - time.monotonic()) > 0:
                with job.caller.waiting:
                    await asyncio.wait([finished], timeout=min(_TICK_SECONDS, seconds_left))
                self._work_done = done_before + row_cost * len(job.results)
                if finished.done():
                    finished.result()
                    return
                yield
        finally:
            job.future.cancel()

    def _choose_target(self, logits: list[Floats], baseline_logits: list[Floats]) -> Floats:
        reply = self._reply
        reply.prediction.CopyFrom(replies.describe_prediction(self._model, self._reading, logits))
        reply.target = self._options.target or reply.prediction.label
        target = target_weights(self._model.manifest.labels, reply.target, reply.against)
        reply.input_score = float(target @ reply.prediction.logits)
        reply.baseline_score = float(target @ replies.mean_logits(self._reading, baseline_logits))
        return target

    def _record(self, round_: Round, samples: Sequence[Sample]) -> Round | None:
        """Returns the next round."""
        numbers = [np.array([sample.value for sample in samples]), *(sample.slopes for sample in samples)]
        if not np.isfinite(np.concatenate(numbers, axis=None)).all():
            raise UnsupportedError(f"the gradients are not finite in {name_of(round_.precision)} precision")
        self._reply.evaluations += len(samples)
        remaining = iter(samples)
        for points in round_.points:
            self._rule.record(points, list(islice(remaining, len(points.alphas))), round_.precision)
        return self._rule.next_round()

    def _out_of_time(self, cause: str) -> DeadlineError:
        count = len(self._reading.windows)
        remedy = f"read fewer than these {count:,} windows with max_windows, or allow" if count > 1 else "allow"
        return DeadlineError(f"this cannot be explained by the deadline: {cause}; {remedy} more time")
