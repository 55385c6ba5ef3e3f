"""One Attend call."""

from collections.abc import Iterator, Sequence

import numpy as np

from igserve.runtime.arrays import Ints
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.lanes.attention import Look
from igserve.runtime.rpcs import replies
from igserve.runtime.rpcs.parts import in_parts
from igserve.runtime.rpcs.units import Units
from igserve.runtime.scheduling.scheduler import Account, Run
from igserve.runtime.served import ServedModel
from igserve.v1 import explainer_pb2 as pb


class Attending:
    def __init__(self, model: ServedModel, request: pb.AttendRequest) -> None:
        self._model, shape = model, model.manifest.architecture
        self._reply = pb.AttendResponse(
            layers=_chosen("layer", request.layers, shape.layers),
            heads=_chosen("head", request.heads, shape.heads),
            average_heads=request.average_heads,
            level=request.level or pb.LEVEL_TOKEN,
            window=request.window,
            origin=model.origin,
        )
        replies.check_levels(model, [self._reply.level])
        self.read_options = pb.ReadOptions(max_windows=min(request.window + 1, 2**32 - 1))
        self.read_options.MergeFrom(request.read)

    async def answer(self, reading: Reading, account: Account) -> Iterator[pb.AttendResponse]:
        reply = self._reply
        reply.coverage.CopyFrom(reading.coverage)
        reply.windows_total = reading.coverage.windows_total
        reading = reading.of_window(replies.counted_from_zero("window", reply.window, len(reading.windows)))
        (window,) = reading.windows
        look = Look(window, list(reply.layers), list(reply.heads), reply.average_heads, self._describe_units(reading))
        (weights,) = await account.run(self._model.attention_lane, [Run(look, 1, len(window))])
        reply.weights.shape.extend([len(weights), *weights[0].shape])
        return in_parts(reply, "units", "weights", weights)

    def _describe_units(self, reading: Reading) -> Ints:
        """Gives each token's unit."""
        reply, units, is_content = self._reply, Units(reading), reading.is_content
        reply.tokens.extend(units.tokens(self._model.reader.tokenizer.id_to_token))
        groups = -1 - np.arange(len(is_content))  # each token alone, under a number that no word or node has
        if reply.level != pb.LEVEL_TOKEN:
            groups[is_content] = units.word_of_token if reply.level == pb.LEVEL_WORD else units.node_of_token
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
