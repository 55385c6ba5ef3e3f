"""One input of an Embed call."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from igserve.runtime import limits
from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.lanes.hidden import Contribution
from igserve.runtime.rpcs import replies
from igserve.runtime.rpcs.parts import in_parts
from igserve.runtime.rpcs.units import Units
from igserve.runtime.scheduling.scheduler import Account, Run
from igserve.runtime.served import ServedModel
from igserve.v1 import explainer_pb2 as pb

_LIST_NAMES = {pb.LEVEL_TOKEN: "tokens", pb.LEVEL_WORD: "words", pb.LEVEL_NODE: "nodes"}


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
        return cls(level, layer, request.pooling or pb.POOLING_MEAN)


class Embedding:
    def __init__(self, model: ServedModel, options: EmbedOptions, reading: Reading) -> None:
        self._model, self._options, self._reading = model, options, reading

    async def answer(self, account: Account) -> Iterator[pb.EmbedResponse]:
        is_long = len(self._reading.windows) > 1
        reply, contributions = await asyncio.to_thread(self._plan) if is_long else self._plan()
        runs = [Run(contribution, 1, len(contribution.window)) for contribution in contributions]
        await account.run(self._model.hidden_lanes[self._options.layer], runs)
        return in_parts(reply, _LIST_NAMES.get(reply.level), "vectors", [contributions[0].vectors])

    def _plan(self) -> tuple[pb.EmbedResponse, list[Contribution]]:
        model, reading, units = self._model, self._reading, Units(self._reading)
        unit_of_position, weights, count = self._pooling(units)
        shape = count, model.manifest.architecture.hidden_size
        limits.check("vector_bytes", 4 * shape[0] * shape[1])
        reply = pb.EmbedResponse(coverage=reading.coverage, origin=model.origin, **self._options._asdict())
        reply.vectors.shape.extend(shape)
        units.add_to(reply, [reply.level], model.reader.tokenizer)

        vectors, ends = np.zeros(shape, np.float32), np.cumsum([len(window) for window in reading.windows])[:-1]
        pieces = reading.windows, np.split(unit_of_position, ends), np.split(weights.astype(np.float32), ends)
        return reply, [Contribution(window, own, share, vectors) for window, own, share in zip(*pieces, strict=True)]

    def _pooling(self, units: Units) -> tuple[Ints, Floats, int]:
        """For each position of each window, its unit and its weight there; and the number of units."""
        reading, (level, _, pooling) = self._reading, self._options
        is_member = reading.is_content
        unit_of_position, weights = np.zeros(len(is_member), np.int64), np.zeros(len(is_member))
        if level == pb.LEVEL_TOKEN:
            return np.arange(len(weights)), weights + 1, len(weights)
        if level == pb.LEVEL_INPUT:
            if pooling == pb.POOLING_MEAN:
                return unit_of_position, weights + 1 / len(weights), 1
            weights[np.cumsum([0, *map(len, reading.windows[:-1])])] = reading.window_shares
            return unit_of_position, weights, 1

        members = unit_of_position[is_member] = units.word_of_token if level == pb.LEVEL_WORD else units.node_of_token
        if pooling == pb.POOLING_MEAN:
            weights[is_member] = 1 / np.bincount(members)[members]
        else:
            weights[np.flatnonzero(is_member)[np.unique(members, return_index=True)[1]]] = 1
        return (
            unit_of_position,
            weights,
            int(members[-1]) + 1 if level == pb.LEVEL_WORD else reading.coverage.nodes_read,
        )
