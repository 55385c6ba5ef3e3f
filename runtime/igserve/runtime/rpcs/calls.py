"""The calls that use a model. Each checks its request when it is made, then says what it costs, and then answers."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeVar

from google.protobuf.message import Message

from igserve.runtime import limits
from igserve.runtime.call import Call
from igserve.runtime.errors import TransientError
from igserve.runtime.inputs.pool import ReaderPool
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.rpcs import replies
from igserve.runtime.rpcs.attend import Attending
from igserve.runtime.rpcs.embed import Embedding, EmbedOptions
from igserve.runtime.rpcs.explain import Explanation
from igserve.runtime.rpcs.explain_options import ExplainOptions
from igserve.runtime.rpcs.inspect import inspect
from igserve.runtime.scheduling.scheduler import Account, Run
from igserve.runtime.scheduling.stopwatch import Stopwatch
from igserve.runtime.served import ServedModel
from igserve.runtime.status import status_of
from igserve.v1 import explainer_pb2 as pb

Result = TypeVar("Result")

_INPUTS_IN_FLIGHT = 256  # of one call: enough to fill passes, and few enough to let other calls in
_PREDICTED_BYTES_IN_FLIGHT = 2**22
_EMBEDDED_BYTES_IN_FLIGHT = 2**18  # of inputs, whose vectors may be a thousand times their size


@dataclass
class Desk:
    """What a call works with. On leaving it, the call's outcome has the time of each stage."""

    call: Call
    model: ServedModel
    readers: ReaderPool
    account: Account
    parsing: Stopwatch = field(default_factory=Stopwatch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        compute = min(self.account.compute_seconds, self.account.waiting.seconds)
        queue = self.account.waiting.seconds - compute
        self.call.outcome.stage_seconds = {"parse": self.parsing.seconds, "queue": queue, "compute": compute}

    async def read(self, item: pb.Input, options: pb.ReadOptions) -> Reading:
        with self.parsing:
            reading = await self.readers.run(self.model.name, Reader.read, item, options)
        self.model.forecast.learn(item, reading)
        return reading

    def item_error(self, error: Exception) -> pb.ItemError:
        if isinstance(error, TransientError):  # no fault of the input's, so the whole call is to be tried again
            raise error
        status, counts = status_of(error, self.call.id), self.call.outcome.item_errors
        counts[status.code.name] = counts.get(status.code.name, 0) + 1
        return pb.ItemError(code=status.code.value[0], message=status.message)


class Rpc(Protocol):
    def device_seconds(self) -> float:
        """An estimate."""

    def messages(self) -> AsyncGenerator[Message | bytes]: ...


class Predict:
    def __init__(self, desk: Desk, request: pb.PredictRequest) -> None:
        self._desk, self._request, self._lane = desk, request, desk.model.forward_lane()
        limits.check("inputs_per_call", len(request.inputs))

    def device_seconds(self) -> float:
        return self._lane.seconds_per_token * self._desk.model.forecast.tokens(self._request.inputs, self._request.read)

    async def messages(self) -> AsyncGenerator[Message]:
        reply, inputs = pb.PredictResponse(), self._request.inputs
        for group in _groups(inputs, _PREDICTED_BYTES_IN_FLIGHT):
            reply.results.extend(await _together(self._result(inputs[index]) for index in group))
        yield reply

    async def _result(self, item: pb.Input) -> pb.PredictResult:
        try:
            reading = await self._desk.read(item, self._request.read)
            logits = await self._desk.account.run(self._lane, [Run(w, 1, len(w)) for w in reading.windows])
            return pb.PredictResult(prediction=replies.describe_prediction(self._desk.model, reading, logits))
        except Exception as error:
            return pb.PredictResult(error=self._desk.item_error(error))


class Explain:
    def __init__(self, desk: Desk, request: pb.ExplainRequest) -> None:
        self._desk, self._request, self._options = desk, request, ExplainOptions(desk.model, request)

    def device_seconds(self) -> float:
        model, options = self._desk.model, self._options
        pace = 2 * model.forward_lane().seconds_per_token
        pace += options.usual_steps * model.gradient_lane(options.precision).seconds_per_token
        return pace * model.forecast.tokens([self._request.input], self._request.read)

    async def messages(self) -> AsyncGenerator[Message]:
        explanation = await self._start()
        async for _ in explanation.advance(self._desk.account):
            pass
        yield await self._finish(explanation)

    async def _start(self) -> Explanation:
        reading = await self._desk.read(self._request.input, self._request.read)
        return Explanation(self._desk.model, self._options, reading, self._desk.call.deadline)

    async def _finish(self, explanation: Explanation) -> pb.ExplainResponse:
        reply, outcome = await explanation.reply(), self._desk.call.outcome
        outcome.evaluations = reply.evaluations
        outcome.converged = reply.converged if reply.HasField("converged") else None
        return reply


class ExplainStream(Explain):
    def __init__(self, desk: Desk, request: pb.ExplainStreamRequest) -> None:
        super().__init__(desk, request.request)

    async def messages(self) -> AsyncGenerator[Message]:
        explanation = await self._start()
        async with aclosing(explanation.advance(self._desk.account)) as events:
            async for has_new_answer in events:
                best = await explanation.reply(is_final=False) if has_new_answer else None
                yield pb.ExplainStreamResponse(progress=explanation.progress(), explanation=best)
        done = pb.Progress(fraction_done=1, seconds_left=0)
        yield pb.ExplainStreamResponse(progress=done, explanation=await self._finish(explanation))


class Attend:
    def __init__(self, desk: Desk, request: pb.AttendRequest) -> None:
        self._desk, self._input, self._attending = desk, request.input, Attending(desk.model, request)

    def device_seconds(self) -> float:
        model = self._desk.model
        return model.attention_lane.seconds_per_token * model.forecast.tokens(
            [self._input], pb.ReadOptions(max_windows=1)
        )

    async def messages(self) -> AsyncGenerator[Message]:
        reading = await self._desk.read(self._input, self._attending.read_options)
        for message in await self._attending.answer(reading, self._desk.account):
            yield message


class Embed:
    def __init__(self, desk: Desk, request: pb.EmbedRequest) -> None:
        self._desk, self._request, self._options = desk, request, EmbedOptions.of(desk.model, request)
        limits.check("inputs_per_call", len(request.inputs))

    def device_seconds(self) -> float:
        model = self._desk.model
        tokens = model.forecast.tokens(self._request.inputs, self._request.read)
        return model.hidden_lanes[self._options.layer].seconds_per_token * tokens

    async def messages(self) -> AsyncGenerator[Message]:
        for group in _groups(self._request.inputs, _EMBEDDED_BYTES_IN_FLIGHT):
            for index, parts in zip(group, await _together(map(self._parts, group)), strict=True):
                for part in parts:
                    part.index = index
                    yield part

    async def _parts(self, index: int) -> Iterator[pb.EmbedResponse]:
        try:
            reading = await self._desk.read(self._request.inputs[index], self._request.read)
            return await Embedding(self._desk.model, self._options, reading).answer(self._desk.account)
        except Exception as error:
            return iter([pb.EmbedResponse(error=self._desk.item_error(error))])


class Inspect:
    def __init__(self, desk: Desk, request: pb.InspectRequest) -> None:
        self._desk, self._request = desk, request
        replies.check_levels(desk.model, request.levels)

    def device_seconds(self) -> float:
        return 0

    async def messages(self) -> AsyncGenerator[bytes]:
        desk, request = self._desk, self._request
        with desk.parsing:
            arguments = request.input, request.read, list(request.levels), desk.model.origin
            reply = await desk.readers.run(desk.model.name, inspect, *arguments)
        yield reply


RPCS: dict[str, Callable[[Desk, Any], Rpc]] = {
    rpc.__name__: rpc for rpc in (Predict, Explain, ExplainStream, Attend, Embed, Inspect)
}


async def _together(works: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """Starts one in each turn of the event loop, as small inputs are parsed on it."""
    tasks = []
    try:
        for work in works:
            tasks.append(asyncio.create_task(work))
            await asyncio.sleep(0)
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _groups(inputs: Sequence[pb.Input], most_bytes: int) -> Iterator[range]:
    """The indexes of inputs to work on together."""
    first, size = 0, 0
    for index, item in enumerate(inputs):
        if index > first and (index - first == _INPUTS_IN_FLIGHT or size + item.ByteSize() > most_bytes):
            yield range(first, index)
            first, size = index, 0
        size += item.ByteSize()
    yield range(first, len(inputs))
