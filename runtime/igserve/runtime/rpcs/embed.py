"""Embed."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from typing import NamedTuple, Self

import numpy as np

from igserve.runtime import limits
from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.lanes.hidden import Contribution
from igserve.runtime.rpcs import replies
from igserve.runtime.rpcs.context import Context, in_groups, together
from igserve.runtime.rpcs.tensor_parts import in_parts
from igserve.runtime.rpcs.units import Units
from igserve.runtime.scheduling.scheduler import Caller, Rows
from igserve.runtime.served import ServedModel
from igserve.v1 import explainer_pb2 as pb

_BYTES_IN_FLIGHT = 2**18  # of inputs, whose vectors may be a thousand times their size
_LIST_NAMES = {pb.LEVEL_TOKEN: "tokens", pb.LEVEL_WORD: "words", pb.LEVEL_SENTENCE: "sentences", pb.LEVEL_NODE: "nodes"}


class EmbedOptions(NamedTuple):
    level: pb.Level
    layer: int
    pooling: pb.Pooling

    @classmethod
    def of(cls, model: ServedModel, request: pb.EmbedRequest) -> Self:
        level = request.level or model.main_level
        replies.check_levels(model, {level} - {pb.LEVEL_INPUT})
        if request.pooling not in pb.Pooling.values():
            raise InvalidInputError(f"unknown pooling {request.pooling}")
        layer = request.layer if request.HasField("layer") else -1
        layer = replies.counted_from_zero("layer", layer, len(model.hidden_lanes))
        has_own = model.sentence_head and level == pb.LEVEL_INPUT and layer == len(model.hidden_lanes) - 1
        if request.pooling == pb.POOLING_MODEL and not has_own:
            raise InvalidInputError(
                "that pooling is a sentence-transformers model's, for whole inputs at the last layer"
            )
        return cls(level, layer, request.pooling or (pb.POOLING_MODEL if has_own else pb.POOLING_MEAN))


class Embed:
    def __init__(self, context: Context, request: pb.EmbedRequest) -> None:
        self._context, self._request, self._options = context, request, EmbedOptions.of(context.model, request)
        request.read.truncate |= self._options.pooling == pb.POOLING_MODEL  # as its own library does
        limits.check("inputs_per_call", len(request.inputs))

    def device_seconds(self) -> float:
        model = self._context.model
        tokens = model.forecast.tokens(self._request.inputs, self._request.read)
        return model.hidden_lanes[self._options.layer].seconds_per_token * tokens

    async def messages(self) -> AsyncGenerator[pb.EmbedResponse]:
        for group in in_groups(self._request.inputs, _BYTES_IN_FLIGHT):
            for index, parts in zip(group, await together(map(self._parts, group)), strict=True):
                for part in parts:
                    part.index = index
                    yield part

    async def _parts(self, index: int) -> Iterator[pb.EmbedResponse]:
        context = self._context
        try:
            reading = await context.read(self._request.inputs[index], self._request.read)
            return await Embedding(context.model, self._options, reading).answer(context.caller)
        except Exception as error:
            return iter([pb.EmbedResponse(error=context.item_error(error))])


class Embedding:
    """Of one input."""

    def __init__(self, model: ServedModel, options: EmbedOptions, reading: Reading) -> None:
        self._model, self._options, self._reading = model, options, reading

    async def answer(self, caller: Caller) -> Iterator[pb.EmbedResponse]:
        is_long = len(self._reading.windows) > 1
        reply, contributions = await asyncio.to_thread(self._plan) if is_long else self._plan()
        rows = [Rows(contribution, 1, len(contribution.window)) for contribution in contributions]
        await caller.run(self._model.hidden_lanes[self._options.layer], rows)
        vectors = contributions[0].vectors
        if self._options.pooling == pb.POOLING_MODEL and self._model.sentence_head:
            vectors = self._model.sentence_head(vectors)[None]
        reply.vectors.shape.extend(vectors.shape)
        return in_parts(reply, _LIST_NAMES.get(reply.level), "vectors", [vectors])

    def _plan(self) -> tuple[pb.EmbedResponse, list[Contribution]]:
        model, reading, units = self._model, self._reading, Units(self._reading)
        unit_of_position, weights, count = self._pooling(units)
        shape = count, model.manifest.architecture.hidden_size
        limits.check("vector_bytes", 4 * shape[0] * shape[1])
        reply = pb.EmbedResponse(coverage=reading.coverage, origin=model.origin, **self._options._asdict())
        units.add_to(reply, [reply.level], model.reader.tokenizer)

        vectors, ends = np.zeros(shape, np.float32), np.cumsum([len(window) for window in reading.windows])[:-1]
        pieces = reading.windows, np.split(unit_of_position, ends), np.split(weights.astype(np.float32), ends)
        return reply, [Contribution(window, own, share, vectors) for window, own, share in zip(*pieces, strict=True)]

    def _pooling(self, units: Units) -> tuple[Ints, Floats, int]:
        """For each position of each window, its unit and its weight there; and the number of units."""
        reading, (level, _, pooling) = self._reading, self._options
        is_member = reading.is_content
        unit_of_position, weights = np.zeros(len(is_member), np.int64), np.zeros(len(is_member))
        if level == pb.LEVEL_TOKEN or pooling == pb.POOLING_MODEL:
            return np.arange(len(weights)), weights + 1, len(weights)
        if level == pb.LEVEL_INPUT:
            if pooling == pb.POOLING_MEAN:
                return unit_of_position, weights + 1 / len(weights), 1
            weights[np.cumsum([0, *map(len, reading.windows[:-1])])] = reading.window_shares
            return unit_of_position, weights, 1

        members = unit_of_position[is_member] = units.of_tokens(level)
        if pooling == pb.POOLING_MEAN:
            weights[is_member] = 1 / np.bincount(members)[members]
        else:
            weights[np.flatnonzero(is_member)[np.unique(members, return_index=True)[1]]] = 1
        return (
            unit_of_position,
            weights,
            reading.coverage.nodes_read if level == pb.LEVEL_NODE else int(members[-1]) + 1,
        )
