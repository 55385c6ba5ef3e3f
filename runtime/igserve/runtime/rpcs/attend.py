"""Attend."""

from collections.abc import AsyncGenerator, Sequence

import numpy as np

from igserve.runtime import limits
from igserve.runtime.arrays import Ints
from igserve.runtime.errors import InvalidInputError, UnsupportedError
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.lanes.attention import AttentionRequest
from igserve.runtime.rpcs import replies
from igserve.runtime.rpcs.context import Context
from igserve.runtime.rpcs.tensor_parts import in_parts
from igserve.runtime.rpcs.units import Units
from igserve.runtime.scheduling.scheduler import Rows
from igserve.v1 import explainer_pb2 as pb


class Attend:
    def __init__(self, context: Context, request: pb.AttendRequest) -> None:
        self._context, self._input, model = context, request.input, context.model
        self._model, shape = model, model.manifest.architecture
        if not shape.heads:
            raise UnsupportedError(f"the model {model.name} has no attention weights between all of its tokens")
        self._reply = pb.AttendResponse(
            layers=_chosen("layer", request.layers, shape.layers),
            heads=_chosen("head", request.heads, shape.heads),
            average_heads=request.average_heads,
            level=request.level or pb.LEVEL_TOKEN,
            window=request.window,
            origin=model.origin,
        )
        replies.check_levels(model, [self._reply.level])
        self._read_options = pb.ReadOptions(max_windows=min(request.window + 1, 2**32 - 1))
        self._read_options.MergeFrom(request.read)

    def device_seconds(self) -> float:
        tokens = self._model.forecast.tokens([self._input], pb.ReadOptions(max_windows=1))
        return self._model.attention_lane.seconds_per_token * tokens

    async def messages(self) -> AsyncGenerator[pb.AttendResponse]:
        reply, reading = self._reply, await self._context.read(self._input, self._read_options)
        reply.coverage.CopyFrom(reading.coverage)
        reply.windows_total = reading.coverage.windows_total
        reading = reading.of_window(replies.counted_from_zero("window", reply.window, len(reading.windows)))
        (window,) = reading.windows
        units = self._describe_units(reading)
        heads = 1 if reply.average_heads else len(reply.heads)
        limits.check("attention_bytes", 4 * len(reply.layers) * heads * len(reply.units) ** 2)
        request = AttentionRequest(window, list(reply.layers), list(reply.heads), reply.average_heads, units)
        (weights,) = await self._context.caller.run(self._model.attention_lane, [Rows(request, 1, len(window))])
        reply.weights.shape.extend([len(weights), *weights[0].shape])
        for part in in_parts(reply, "units", "weights", weights):
            yield part

    def _describe_units(self, reading: Reading) -> Ints:
        """Gives each token's unit."""
        reply, units, is_content = self._reply, Units(reading), reading.is_content
        reply.tokens.extend(units.tokens(self._model.reader.tokenizer.id_to_token))
        groups = -1 - np.arange(len(is_content))  # each token alone, under a number that no word or node has
        if reply.level != pb.LEVEL_TOKEN:
            groups[is_content] = units.of_tokens(reply.level)
        members: dict[int, list[int]] = {}
        for position, group in enumerate(groups.tolist()):
            members.setdefault(group, []).append(position)

        unit_of_token, content_index = np.empty(len(groups), np.int64), (is_content.cumsum() - 1).tolist()
        for number, (group, positions) in enumerate(members.items()):
            unit_of_token[positions] = number
            first = reply.tokens[positions[0]]
            text = first.text if group < 0 else units.text_of(content_index[position] for position in positions)
            unit = reply.units.add(text=text, special=first.special)
            if reading.nodes and reply.level == pb.LEVEL_NODE and group >= 0:
                elements, element = reading.nodes.elements, reading.nodes.element_of_node[group]
                unit.xpath, unit.xpath_clipped = elements.xpath(element), elements.is_clipped(element)
        for token in reply.tokens:
            token.window = reply.window
        reply.unit_of_token.extend(unit_of_token.tolist())
        if not reading.nodes and len(reading.fragments) == 2:
            reply.pair_start = unit_of_token[is_content][reading.tokens.fragments.argmax()]
        return unit_of_token


def _chosen(what: str, numbers: Sequence[int], count: int) -> list[int]:
    chosen = [replies.counted_from_zero(what, number, count) for number in numbers]
    if len(set(chosen)) < len(chosen):
        raise InvalidInputError(f"a {what} is named twice")
    return chosen or list(range(count))
