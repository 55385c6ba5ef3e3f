"""Inspect."""

from collections.abc import AsyncGenerator, Sequence

from igserve.runtime.inputs.reader import Reader, cutting_pairs
from igserve.runtime.rpcs import replies
from igserve.runtime.rpcs.context import Context
from igserve.runtime.rpcs.units import Units
from igserve.v1 import explainer_pb2 as pb


class Inspect:
    def __init__(self, context: Context, request: pb.InspectRequest) -> None:
        self._context, self._request = context, request
        replies.check_levels(context.model, request.levels)

    def device_seconds(self) -> float:
        return 0

    async def messages(self) -> AsyncGenerator[bytes]:
        context, request = self._context, self._request
        with context.parsing:
            arguments = request.input, request.read, list(request.levels), context.model.origin
            reply = await context.readers.run(context.model.name, _reply, *arguments)
        yield reply


def _reply(
    reader: Reader, item: pb.Input, read: pb.ReadOptions, levels: Sequence[pb.Level], origin: pb.Origin
) -> bytes:
    """It is made where the input is read, as a large page's takes longer than its parsing."""
    options = cutting_pairs(item)
    options.MergeFrom(read)
    reading = reader.read(item, options)
    reply = pb.InspectResponse(coverage=reading.coverage, origin=origin, markup=reading.markup)
    reply.windows.extend(reading.describe_windows())
    Units(reading).add_to(reply, levels or [pb.LEVEL_TOKEN, pb.LEVEL_WORD, pb.LEVEL_NODE], reader.tokenizer)
    return reply.SerializeToString()
