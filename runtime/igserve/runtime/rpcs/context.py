"""What every call works with, and what the service asks of every call."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from google.protobuf.message import Message

from igserve.runtime.arrays import Floats
from igserve.runtime.call import Call
from igserve.runtime.errors import TransientError
from igserve.runtime.inputs.pool import ReaderPool
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.scheduling.scheduler import Caller, Rows
from igserve.runtime.scheduling.stopwatch import Stopwatch
from igserve.runtime.status import status_of
from igserve.runtime.tasks.task import Task
from igserve.v1 import explainer_pb2 as pb

if TYPE_CHECKING:  # a parsing process imports this, and needs no Torch
    from igserve.runtime.served import ServedModel

Result = TypeVar("Result")

_INPUTS_IN_FLIGHT = 256  # of one call: enough to fill passes, and few enough to let other calls in
_ROWS_CONCLUDED_INLINE = 2


class Rpc(Protocol):
    """It is made of a Context and a request, and checks the request then."""

    def device_seconds(self) -> float:
        """An estimate, for admission."""

    def messages(self) -> AsyncGenerator[Message | bytes]: ...


@dataclass
class Context:
    """On leaving it, the call's outcome has the time of each stage."""

    call: Call
    model: "ServedModel"
    readers: ReaderPool
    caller: Caller
    parsing: Stopwatch = field(default_factory=Stopwatch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        compute = min(self.caller.compute_seconds, self.caller.waiting.seconds)
        queue = self.caller.waiting.seconds - compute
        self.call.outcome.stage_seconds = {"parse": self.parsing.seconds, "queue": queue, "compute": compute}

    async def read(self, item: pb.Input, options: pb.ReadOptions, hypotheses: Sequence[str] = ()) -> Reading:
        with self.parsing:
            reading = await self.readers.run(
                self.model.name,
                Reader.read_with,
                item,
                options,
                hypotheses,
                more_bytes=len(hypotheses) * item.ByteSize() + sum(map(len, hypotheses)),
            )
        self.model.forecast.learn(item, reading)
        return reading

    async def predict(self, task: Task, reading: Reading, conclude: Callable[[list[Floats]], Result]) -> Result:
        """`conclude` takes the logits of the task's rows; in a thread, if they are many."""
        rows = [Rows(row, 1, len(row)) for row in task.rows(reading)]
        logits = await self.caller.run(self.model.forward_lane(), rows)
        return await asyncio.to_thread(conclude, logits) if len(rows) > _ROWS_CONCLUDED_INLINE else conclude(logits)

    def item_error(self, error: Exception) -> pb.ItemError:
        if isinstance(error, TransientError):  # no fault of the input's, so the whole call is to be tried again
            raise error
        status, counts = status_of(error, self.call.id), self.call.outcome.item_errors
        counts[status.code.name] = counts.get(status.code.name, 0) + 1
        return pb.ItemError(code=status.code.value[0], message=status.message)


async def together(works: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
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


def in_groups(inputs: Sequence[pb.Input], most_bytes: int) -> Iterator[range]:
    """The indexes of inputs to work on together."""
    first, size = 0, 0
    for index, item in enumerate(inputs):
        if index > first and (index - first == _INPUTS_IN_FLIGHT or size + item.ByteSize() > most_bytes):
            yield range(first, index)
            first, size = index, 0
        size += item.ByteSize()
    yield range(first, len(inputs))
