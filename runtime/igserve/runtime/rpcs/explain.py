"""Explain and ExplainStream: a rule chooses points, a lane computes them, and the rule sums them, round by round."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import Message

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.path import TOTAL, IntegrationPath, Sample
from igserve.runtime.attribution.rule import Round, Rule
from igserve.runtime.attribution.secant import SecantRule
from igserve.runtime.errors import DeadlineError, UnsupportedError
from igserve.runtime.inputs.markup import roll_up
from igserve.runtime.inputs.window import Window
from igserve.runtime.models.precision import name_of
from igserve.runtime.rpcs.context import Context
from igserve.runtime.rpcs.explain_options import DEFAULT_MAX_STEPS, ExplainOptions
from igserve.runtime.rpcs.units import Units
from igserve.runtime.scheduling.scheduler import Job, Rows
from igserve.runtime.tasks.question import Question
from igserve.runtime.tasks.task import mean_logits
from igserve.v1 import explainer_pb2 as pb

Result = TypeVar("Result")

_TICK_SECONDS = 0.5
_REPLY_SECONDS, _REPLY_SHARE = 0.05, 0.03  # of the time allowed: kept back to build the reply and send it
_FORWARD_COST = 0.5  # of a gradient's


class Explain:
    def __init__(self, context: Context, request: pb.ExplainRequest, inputs: Sequence[pb.Input] | None = None) -> None:
        self._context, self._request, self._inputs = context, request, [request.input] if inputs is None else inputs
        self._options = ExplainOptions(context.model, request, len(self._inputs))

    def device_seconds(self) -> float:
        model, options, task = self._context.model, self._options, self._options.task
        work = model.forecast, self._inputs, self._request.read
        choosing = model.forward_lane().seconds_per_token * task.tokens_to_predict(*work) if task.predicts_first else 0
        return choosing + options.usual_seconds(task.tokens_to_explain(*work, options.target))

    async def messages(self) -> AsyncGenerator[Message]:
        yield await self._explain(self._request.input)

    async def _explain(self, item: pb.Input) -> pb.ExplainResponse:
        explanation = await self._start(item)
        async for _ in explanation.advance():
            pass
        return await explanation.reply(is_final=True)

    async def _start(self, item: pb.Input) -> "_Explanation":
        context, options, task = self._context, self._options, self._options.task
        options.check_input(item)
        reading = await context.read(item, self._request.read, task.hypotheses)
        ask = partial(task.question, reading, options.target, context.model.origin)
        question = await context.predict(task, reading, ask) if task.predicts_first else ask([])
        return (_SecantExplanation if options.is_secant else _Explanation)(context, options, question)


class ExplainStream(Explain):
    def __init__(self, context: Context, request: pb.ExplainStreamRequest) -> None:
        super().__init__(context, request.request)

    async def messages(self) -> AsyncGenerator[Message]:
        explanation = await self._start(self._request.input)
        async with aclosing(explanation.advance()) as events:
            async for has_new_answer in events:
                best = await explanation.reply(is_final=False) if has_new_answer else None
                yield pb.ExplainStreamResponse(progress=explanation.progress(), explanation=best)
        done = explanation.progress()
        done.fraction_done, done.seconds_left = 1, 0
        yield pb.ExplainStreamResponse(progress=done, explanation=await explanation.reply(is_final=True))


class _Explanation:
    """It runs a rule's rounds against the clock, and can report at any time."""

    def __init__(self, context: Context, options: ExplainOptions, question: Question) -> None:
        self._context, self._model, self._options = context, context.model, options
        self._question, self._reading = question, question.reading
        deadline = context.call.deadline
        self._started = time.monotonic()
        self._stop_at = self._started + (deadline - self._started) * (1 - _REPLY_SHARE) - _REPLY_SECONDS
        options.lanes[options.precision].row_cost.check(max(map(len, question.windows)))
        least = options.least_seconds([len(window) for window in question.windows])
        if self._started + least > deadline:
            raise self._out_of_time(f"it takes at least {least:.3g} s, and {deadline - self._started:.3g} s are left")

        self._reply = pb.ExplainResponse(
            against=options.target.against or None,
            baseline=options.baseline,
            rule=options.rule,
            tolerance=options.tolerance,
            span=question.span,
        )
        self._work_done = 0.0  # in gradient rows, like the next
        self._work_expected = len(question.windows) * (options.predicted_ends * _FORWARD_COST + options.fewest_steps)

    async def advance(self) -> AsyncGenerator[bool]:
        """Works until it is done or out of time. Yields True when there is a new answer and more is to come, and
        False now and then in between."""
        caller, windows = self._context.caller, self._question.windows
        baselines = [self._options.baseline_for(window) for window in windows]
        ends: list[Floats] = []
        if self._options.predicted_ends:  # on Predict's own backend, so F(x) is the served logit in every precision
            predictions = caller.submit(self._model.forward_lane(), [Rows(w, 1, len(w)) for w in windows + baselines])
            async with aclosing(self._wait_for(predictions, _FORWARD_COST, math.inf)) as ticks:
                async for _ in ticks:
                    yield False
            ends = predictions.results

        self._rule: Rule[Any] = await self._aside(self._make_rule, baselines, ends)
        round_, stop_at, work_before = self._rule.next_round(), self._stop_at, self._work_done
        while round_ and time.monotonic() < stop_at:
            self._work_expected = work_before + self._rule.expected_evaluations()
            rows = [Rows(points, len(points.alphas), len(points.window)) for points in round_.points]
            lane = self._model.probe_lane if round_.is_probe else self._options.lanes[round_.precision]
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
        progress, model = pb.Progress(fraction_done=fraction, seconds_left=left), self._model
        if not (self._options.is_secant or model.secant_refusal):
            lane = model.secant_lanes[model.precisions.for_rule(pb.RULE_SECANT)]
            progress.secant_seconds = lane.seconds_per_token * sum(
                lane.row_cost.tokens(len(w)) for w in self._question.windows
            )
        return progress

    async def reply(self, is_final: bool) -> pb.ExplainResponse:
        reply, outcome = await self._aside(self._build_reply, is_final), self._context.call.outcome
        if is_final:
            outcome.evaluations += reply.evaluations
            outcome.unconverged += reply.HasField("converged") and not reply.converged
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
        scores = self._question.to_reading(integral.scores)
        reply.special_score = scores[TOTAL, ~self._reading.is_content].sum()
        reply.delta = scores[TOTAL].sum() - (reply.input_score - reply.baseline_score)
        units = Units(self._reading, scores, self._options.top_k)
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

    def _make_rule(self, baselines: list[Window], ends: list[Floats]) -> Rule[Any]:
        question = self._question
        target = self._describe_ends(ends[: len(baselines)], ends[len(baselines) :])
        paths = zip(baselines, question.windows, question.shares.tolist(), strict=True)
        return self._options.make_rule(
            [IntegrationPath(b, x, np.sign(share) * target, abs(share)) for b, x, share in paths], question.to_reading
        )

    def _describe_ends(self, logits: list[Floats], baseline_logits: list[Floats]) -> Floats:
        """Gives the target's weights."""
        reply, question = self._reply, self._question
        prediction, reply.target = question.conclude(logits)
        reply.prediction.CopyFrom(prediction)
        weights = question.target.weights(whole := mean_logits(question.shares, logits))
        reply.input_score = float(weights @ whole)
        reply.baseline_score = float(weights @ mean_logits(question.shares, baseline_logits))
        return weights

    def _check(self, samples: Sequence[Sample], precision: pb.Precision) -> None:
        numbers = [np.array([sample.value for sample in samples]), *(sample.slopes for sample in samples)]
        if not np.isfinite(np.concatenate(numbers, axis=None)).all():
            raise UnsupportedError(f"the gradients are not finite in {name_of(precision)} precision")

    def _record(self, round_: Round[Any], samples: Sequence[Any]) -> Round[Any] | None:
        """Returns the next round."""
        self._check(samples, round_.precision)
        self._reply.evaluations += len(samples)
        remaining = iter(samples)
        for points in round_.points:
            self._rule.record(points, list(islice(remaining, len(points.alphas))), round_.precision)
        return self._rule.next_round()

    def _out_of_time(self, cause: str) -> DeadlineError:
        count = len(self._reading.windows)
        remedy = f"read fewer than these {count:,} windows with max_windows, or allow" if count > 1 else "allow"
        return DeadlineError(f"this cannot be explained by the deadline: {cause}; {remedy} more time")


class _SecantExplanation(_Explanation):
    """Its own passes give the logits at both ends."""

    def _make_rule(self, baselines: list[Window], ends: list[Floats]) -> Rule[Any]:
        q, o = self._question, self._options
        self._secants = SecantRule(baselines, q.windows, q.shares, q.target, o.most_steps, o.precision)
        return self._secants

    def _check(self, samples: Sequence[Sample], precision: pb.Precision) -> None:
        """The rule does, as it must add up."""

    def _build_reply(self, is_final: bool) -> pb.ExplainResponse:
        self._describe_ends(*self._secants.end_logits())
        self._reply.prediction.origin.backend = "torch"
        return super()._build_reply(is_final)
