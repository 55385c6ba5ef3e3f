"""An answer that holds a tensor, as messages that any gRPC client takes without raising its limits."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from igserve.runtime.arrays import Floats
from igserve.v1 import explainer_pb2 as pb

Answer = TypeVar("Answer", pb.AttendResponse, pb.EmbedResponse)

_PART_BYTES = 2**20  # of lists, and again of data


def in_parts(answer: Answer, list_name: str | None, tensor_name: str, blocks: Sequence[Floats]) -> Iterator[Answer]:
    """`answer` has the tensor's shape, and `blocks` are its values in order. Its one long list is `list_name`."""
    getattr(answer, tensor_name).dtype = "float32"
    part = answer
    if list_name and answer.ByteSize() > _PART_BYTES:
        part, size = type(answer)(), 0
        part.CopyFrom(answer)
        part.ClearField(list_name)
        for item in getattr(answer, list_name):
            if (size := size + item.ByteSize()) > _PART_BYTES:
                yield part
                part, size = type(answer)(), item.ByteSize()
            getattr(part, list_name).append(item)
    for data in _chunks(blocks):
        getattr(part, tensor_name).data = data
        yield part
        part = type(answer)()


def _chunks(blocks: Sequence[Floats]) -> Iterator[bytes]:
    pending: list[memoryview] = []
    room = _PART_BYTES
    for block in blocks:
        rest = block.astype("<f4", order="C", copy=False).data.cast("B")
        while len(rest) > room:
            yield b"".join([*pending, rest[:room]])
            pending, rest, room = [], rest[room:], _PART_BYTES
        pending.append(rest)
        room -= len(rest)
    yield b"".join(pending)
