"""Packs the rows of all waiting requests into shared device passes. It counts tokens, and knows no tensors."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

Item = TypeVar("Item")
Row = TypeVar("Row")
Row_co = TypeVar("Row_co", covariant=True)

_PATIENCE = 4  # passes that the oldest job sits out for shorter ones


class Run(NamedTuple, Generic[Item]):
    """Rows of one length, such as a window at several points of its path."""

    item: Item
    rows: int
    length: int


class Slice(NamedTuple, Generic[Item]):
    """The rows of a run that are in one pass."""

    item: Item
    start: int
    stop: int


class Lane(Protocol[Item, Row_co]):
    """One kind of pass on one model. Only rows of one lane can share a pass."""

    token_budget: int

    def compute(self, slices: Sequence[Slice[Item]]) -> Sequence[Row_co]:
        """A result for each row, in order."""


@dataclass(eq=False)
class Job(Generic[Row]):
    """Cancelling its future drops the rest of its rows before the next pass."""

    lane: Lane[Any, Row]
    runs: Sequence[Run[Any]]
    tokens_left: int
    next_run: int = 0
    next_row: int = 0
    passes: int = 0
    passes_missed: int = 0
    rows: list[Row] = field(default_factory=list)  # the results so far, of all runs in order
    future: Future[list[Row]] = field(default_factory=Future)

    def take(self, room: int, at_least_one_row: bool) -> tuple[list[Slice[Any]], int]:
        """The next rows that fit in `room` tokens, and the room that is left."""
        slices: list[Slice[Any]] = []
        while self.tokens_left:
            run = self.runs[self.next_run]
            count = min(run.rows - self.next_row, max(room // run.length, int(at_least_one_row and not slices)))
            if not count:
                break
            slices.append(Slice(run.item, self.next_row, self.next_row + count))
            room -= count * run.length
            self.tokens_left -= count * run.length
            self.next_row += count
            if self.next_row == run.rows:
                self.next_run, self.next_row = self.next_run + 1, 0
        return slices, room


class Scheduler:
    """One thread owns the device. There is no batching timer: a pass takes whatever came during the last one."""

    def __init__(self) -> None:
        self._jobs: list[Job[Any]] = []  # oldest first
        self._changed = threading.Condition()
        self._closed = False
        self._worker = threading.Thread(target=self._work, name="igserve-device", daemon=True)
        self._worker.start()

    async def run(self, lane: Lane[Item, Row], runs: Sequence[Run[Item]]) -> list[Row]:
        return await asyncio.wrap_future(self.submit(lane, runs).future)

    def submit(self, lane: Lane[Item, Row], runs: Sequence[Run[Item]]) -> Job[Row]:
        job = Job(lane, runs, tokens_left=sum(run.rows * run.length for run in runs))
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
        return job

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._worker.join()
        for job in self._jobs:
            job.future.cancel()

    def _work(self) -> None:
        while self._wait_for_jobs():
            self._compute(self._pack())

    def _wait_for_jobs(self) -> bool:
        def has_jobs() -> bool:
            self._jobs = [job for job in self._jobs if not job.future.done()]
            return bool(self._jobs)

        with self._changed:
            self._changed.wait_for(lambda: self._closed or has_jobs())
            return not self._closed

    def _pack(self) -> dict[Job[Any], list[Slice[Any]]]:
        with self._changed:
            oldest, jobs = self._jobs[0], list(self._jobs)
        jobs.sort(key=lambda job: 0 if job is oldest and job.passes_missed >= _PATIENCE else job.tokens_left)
        lane = jobs[0].lane
        room = lane.token_budget
        packed: dict[Job[Any], list[Slice[Any]]] = {}
        for job in jobs:
            if job.lane is lane and room > 0:
                slices, room = job.take(room, at_least_one_row=not packed)
                if slices:
                    packed[job] = slices
            job.passes_missed = 0 if job in packed else job.passes_missed + 1
        return packed

    def _compute(self, packed: dict[Job[Any], list[Slice[Any]]]) -> None:
        lane = next(iter(packed)).lane
        try:
            rows = iter(lane.compute([piece for slices in packed.values() for piece in slices]))
        except Exception as error:
            for job in packed:
                with suppress(InvalidStateError):  # cancelled during the pass
                    job.future.set_exception(error)
            return
        for job, slices in packed.items():
            job.rows.extend(next(rows) for piece in slices for _ in range(piece.start, piece.stop))
            job.passes += 1
            if not job.tokens_left:
                with suppress(InvalidStateError):
                    job.future.set_result(job.rows)
