"""The service, free of any transport: protobuf in and out, and typed errors."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from pathlib import Path

from igserve.runtime import limits, replies
from igserve.runtime.attending import Attending
from igserve.runtime.attribution.units import Units
from igserve.runtime.bundle import Bundle
from igserve.runtime.embedding import Embedding, EmbedOptions
from igserve.runtime.errors import BundleError, InvalidInputError, UnknownModelError
from igserve.runtime.explanation import Explanation
from igserve.runtime.inputs.pool import ReaderPool
from igserve.runtime.options import ExplainOptions
from igserve.runtime.scheduler import Run, Scheduler
from igserve.runtime.served import ServedModel, Settings
from igserve.runtime.status import status_of
from igserve.v1 import explainer_pb2 as pb

_INPUTS_IN_FLIGHT = 256  # of one call: enough to fill passes, and few enough to let other calls in
_EMBEDDED_BYTES_IN_FLIGHT = 2**18  # of inputs, whose vectors may be a thousand times their size


class Service:
    def __init__(self, folders: Sequence[Path], settings: Settings) -> None:
        bundles = [Bundle.open(folder) for folder in folders]
        for name, count in Counter(bundle.name for bundle in bundles).items():
            if count > 1:
                raise BundleError(f"{count} bundles are named {name}; a model's name is its folder's")
        self._models = {bundle.name: ServedModel(bundle, settings) for bundle in bundles}
        self._readers = ReaderPool({name: model.reader for name, model in self._models.items()})
        self._scheduler = Scheduler()

    def close(self) -> None:
        self._scheduler.close()
        self._readers.close()

    async def predict(self, request: pb.PredictRequest) -> pb.PredictResponse:
        model = self._model(request.model)
        lane = model.forward_lane()
        limits.check("inputs in one call", len(request.inputs), limits.INPUTS_PER_CALL)

        async def result_for(item: pb.Input) -> pb.PredictResult:
            try:
                reading = await self._readers.read(model.name, item, request.read)
                logits = await self._scheduler.run(lane, [Run(window, 1, len(window)) for window in reading.windows])
                return pb.PredictResult(prediction=replies.describe_prediction(model, reading, logits))
            except Exception as error:
                return pb.PredictResult(error=_item_error(error))

        reply = pb.PredictResponse()
        for group in _groups(request.inputs, limits.REQUEST_BYTES):
            reply.results.extend(await asyncio.gather(*(result_for(request.inputs[index]) for index in group)))
        return reply

    async def explain(self, request: pb.ExplainRequest, deadline: float = math.inf) -> pb.ExplainResponse:
        """`deadline` is on the monotonic clock."""
        explanation = await self._start_explaining(request, deadline)
        async for _ in explanation.advance(self._scheduler):
            pass
        return await asyncio.to_thread(explanation.reply)

    async def explain_stream(
        self, request: pb.ExplainStreamRequest, deadline: float = math.inf
    ) -> AsyncGenerator[pb.ExplainStreamResponse]:
        explanation = await self._start_explaining(request.request, deadline)
        async with aclosing(explanation.advance(self._scheduler)) as events:
            async for has_new_answer in events:
                best = await asyncio.to_thread(explanation.reply, is_final=False) if has_new_answer else None
                yield pb.ExplainStreamResponse(progress=explanation.progress(), explanation=best)
        last = await asyncio.to_thread(explanation.reply)
        yield pb.ExplainStreamResponse(progress=pb.Progress(fraction_done=1, seconds_left=0), explanation=last)

    async def attend(self, request: pb.AttendRequest) -> AsyncGenerator[pb.AttendResponse]:
        model = self._model(request.model)
        attending = Attending(model, request)
        reading = await self._readers.read(model.name, request.input, attending.read_options)
        for message in await attending.answer(reading, self._scheduler):
            yield message

    async def embed(self, request: pb.EmbedRequest) -> AsyncGenerator[pb.EmbedResponse]:
        model = self._model(request.model)
        options = EmbedOptions.of(model, request)
        limits.check("inputs in one call", len(request.inputs), limits.INPUTS_PER_CALL)

        async def messages_for(index: int) -> Iterator[pb.EmbedResponse]:
            try:
                reading = await self._readers.read(model.name, request.inputs[index], request.read)
                return await Embedding(model, options, reading).answer(self._scheduler)
            except Exception as error:
                return iter([pb.EmbedResponse(error=_item_error(error))])

        for group in _groups(request.inputs, _EMBEDDED_BYTES_IN_FLIGHT):
            for index, messages in zip(group, await asyncio.gather(*map(messages_for, group)), strict=True):
                for message in messages:
                    message.index = index
                    yield message

    async def inspect(self, request: pb.InspectRequest) -> pb.InspectResponse:
        model = self._model(request.model)
        replies.check_levels(model, request.levels)
        options = pb.ReadOptions(truncate=True)
        options.MergeFrom(request.read)
        reading = await self._readers.read(model.name, request.input, options)

        def describe() -> pb.InspectResponse:
            reply = pb.InspectResponse(coverage=reading.coverage, origin=model.origin, markup=reading.markup)
            reply.windows.extend(replies.describe_windows(reading))
            levels = request.levels or [pb.LEVEL_TOKEN, pb.LEVEL_WORD, pb.LEVEL_NODE]
            replies.add_units(reply, model, Units(reading), levels)
            return reply

        return await asyncio.to_thread(describe)

    async def list_models(self, request: pb.ListModelsRequest) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=[model.describe() for model in self._models.values()])

    async def _start_explaining(self, request: pb.ExplainRequest, deadline: float) -> Explanation:
        model = self._model(request.model)
        options = ExplainOptions(model, request)
        return Explanation(model, options, await self._readers.read(model.name, request.input, request.read), deadline)

    def _model(self, name: str) -> ServedModel:
        if name in self._models:
            return self._models[name]
        names = ", ".join(self._models)
        if name:
            raise UnknownModelError(f"unknown model {name!r}; this server has {names}")
        if len(self._models) > 1:
            raise InvalidInputError(f"name a model; this server has {names}")
        return next(iter(self._models.values()))


def _groups(inputs: Sequence[pb.Input], most_bytes: int) -> Iterator[range]:
    """The indexes of inputs to work on together."""
    first, size = 0, 0
    for index, item in enumerate(inputs):
        if index > first and (index - first == _INPUTS_IN_FLIGHT or size + item.ByteSize() > most_bytes):
            yield range(first, index)
            first, size = index, 0
        size += item.ByteSize()
    yield range(first, len(inputs))


def _item_error(error: Exception) -> pb.ItemError:
    code, message = status_of(error)
    return pb.ItemError(code=code.value[0], message=message)
