"""Inspect's whole reply, made where the input is read, as a large page's takes longer than its parsing."""

from collections.abc import Sequence

from igserve.runtime.inputs.reader import Reader
from igserve.runtime.rpcs.units import Units
from igserve.v1 import explainer_pb2 as pb


def inspect(
    reader: Reader, item: pb.Input, read: pb.ReadOptions, levels: Sequence[pb.Level], origin: pb.Origin
) -> bytes:
    options = pb.ReadOptions(truncate=True)
    options.MergeFrom(read)
    reading = reader.read(item, options)
    reply = pb.InspectResponse(coverage=reading.coverage, origin=origin, markup=reading.markup)
    reply.windows.extend(reading.describe_windows())
    Units(reading).add_to(reply, levels or [pb.LEVEL_TOKEN, pb.LEVEL_WORD, pb.LEVEL_NODE], reader.tokenizer)
    return reply.SerializeToString()
