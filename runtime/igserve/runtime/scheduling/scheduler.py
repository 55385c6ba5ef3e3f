"""Packs the rows of all waiting requests into shared device passes. It counts tokens, and knows no tensors."""

import asyncio
import logging
import re
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from igserve.runtime.errors import BrokenError
from igserve.runtime.logs import stacks_of
from igserve.runtime.scheduling.row_cost import RowCost
from igserve.runtime.scheduling.stopwatch import Stopwatch

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger(__name__)

_PATIENCE = 4  # passes that finish a short job, before the job that has waited longest gets one
_PACE_MEMORY = 5  # full passes
_BUDGET_RECOVERY = 1.002  # for each pass, after a lack of memory
# Torch on a CPU, cuBLAS and ONNX Runtime have no type of error for it.
_OUT_OF_MEMORY = re.compile("MemoryError|out of memory|allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)


class Rows(NamedTuple, Generic[Item]):
    """Rows of one item, such as a window at several points of its path. A job's rows may be spread over passes."""

    item: Item
    count: int  # type: ignore[assignment]
    length: int  # in tokens; once submitted, a very long row counts as more
    start: int = 0  # among the item's rows

    @property
    def stop(self) -> int:
        return self.start + self.count


class Lane(ABC, Generic[Item, Result]):
    """One kind of pass on one model. Only rows of one lane can share a pass."""

    def open(self, token_budget: int, seconds_per_token: float) -> None:
        """Comes before its first job."""
        self.row_cost = RowCost()
        self.token_budget = token_budget
        self.tokens_that_fit = float(token_budget)  # fewer, for a while, after a pass was too large
        self.seconds_per_token = seconds_per_token  # of late

    @abstractmethod
    def compute(self, batch: Sequence[Rows[Item]]) -> Sequence[Result]:
        """A result for each row, in order."""

    def note_pass(self, tokens: int, seconds: float) -> None:
        weight = min(1, tokens / self.token_budget) / _PACE_MEMORY  # a small pass says little about a busy device
        self.seconds_per_token += weight * (seconds / tokens - self.seconds_per_token)
        self.tokens_that_fit = min(self.token_budget, self.tokens_that_fit * _BUDGET_RECOVERY)


class Caller:
    """One call's way to the device, and its record of the time spent there."""

    def __init__(self, scheduler: "Scheduler") -> None:
        self._scheduler = scheduler
        self.waiting = Stopwatch()  # for rows, in the queue or in a pass
        self.compute_seconds = 0.0  # of the passes that held any of them

    async def run(self, lane: Lane[Item, Result], rows: Sequence[Rows[Item]]) -> list[Result]:
        with self.waiting:
            return await asyncio.wrap_future(self.submit(lane, rows).future)

    def submit(self, lane: Lane[Item, Result], rows: Sequence[Rows[Item]]) -> "Job[Result]":
        lane.row_cost.check(max(each.length for each in rows))
        rows = [Rows(item, count, lane.row_cost.tokens(length), start) for item, count, length, start in rows]
        job = Job(self, lane, deque(rows), tokens_left=sum(each.count * each.length for each in rows))
        self._scheduler.add(job)
        return job


@dataclass(eq=False)
class Job(Generic[Result]):
    """Cancelling its future drops the rest of its rows before the next pass."""

    caller: Caller
    lane: Lane[Any, Result]
    rows_left: deque[Rows[Any]]  # this and the next: that are in no pass yet
    tokens_left: int
    passes: int = 0
    waiting_since: float = field(default_factory=time.monotonic)
    results: list[Result] = field(default_factory=list)  # so far, one for each row in order
    future: Future[list[Result]] = field(default_factory=Future)

    def take(self, room: int, at_least_one_row: bool) -> "_Batch":
        """The next rows that fit in `room` tokens."""
        taken: _Batch = []
        while self.rows_left:
            rows = self.rows_left[0]
            if not (count := min(rows.count, max(room // rows.length, int(at_least_one_row and not taken)))):
                break
            first, self.rows_left[0] = _split(rows, count)
            if count == rows.count:
                self.rows_left.popleft()
            taken.append((self, first))
            room -= count * rows.length
            self.tokens_left -= count * rows.length
        return taken


_Batch = list[tuple[Job[Any], Rows[Any]]]  # what one pass computes


class Scheduler:
    """One thread owns the device. There is no batching timer: a pass takes whatever came during the last one."""

    def __init__(self, device_checks: Sequence[Callable[[], object]] = ()) -> None:
        """`device_checks` run after a pass has failed, and raise if no pass could succeed."""
        self.failure: str | None = None  # once it is set, no job runs again
        self._device_checks = device_checks
        self._jobs: list[Job[Any]] = []
        self._finishing_passes = 0  # since the job that had waited longest last got one
        self._changed = threading.Condition()
        self._closed = False
        self._worker = threading.Thread(target=self._work, name="igserve-device", daemon=True)
        self._worker.start()

    def add(self, job: Job[Any]) -> None:
        with self._changed:
            if self.failure:
                raise BrokenError(self.failure)
            self._jobs.append(job)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._worker.join()
        for job in self._jobs:
            job.future.cancel()

    def _work(self) -> None:
        try:
            while self._wait_for_jobs():
                self._run(self._pack())
        except BaseException as error:
            log.critical("no more passes can run: %r", error, extra={"fields": {"traceback": stacks_of(error)}})
            with self._changed:
                self.failure = "the server's device has failed"
            for job in self._jobs:
                with suppress(InvalidStateError):
                    job.future.set_exception(BrokenError(self.failure))

    def _wait_for_jobs(self) -> bool:
        def has_jobs() -> bool:
            self._jobs = [job for job in self._jobs if not job.future.done()]
            return bool(self._jobs)

        with self._changed:
            self._changed.wait_for(lambda: self._closed or has_jobs())
            return not self._closed

    def _pack(self) -> _Batch:
        """The call with the least work goes first. Only passes that finish a job try the others' patience, so long
        jobs take no turns among themselves, and a short call finds at most one of their passes ahead of it."""
        with self._changed:
            jobs = list(self._jobs)
        tokens_left = Counter[Caller]()
        for job in jobs:
            tokens_left[job.caller] += job.tokens_left
        most_patient = min(jobs, key=lambda job: job.waiting_since)
        due = most_patient if self._finishing_passes >= _PATIENCE else None
        jobs.sort(key=lambda job: (job is not due, tokens_left[job.caller], job.tokens_left))

        batch: _Batch = []
        lane = jobs[0].lane
        room = max(1, int(lane.tokens_that_fit))
        for job in jobs:
            if job.lane is lane and room > 0:
                batch += (taken := job.take(room, at_least_one_row=not batch))
                room -= _tokens(taken)
        was_served = any(job is most_patient for job, _ in batch)
        self._finishing_passes = 0 if was_served else self._finishing_passes + (jobs[0].tokens_left == 0)
        return batch

    def _run(self, batch: _Batch) -> None:
        started = time.monotonic()
        self._compute(batch)
        jobs, now = list({job: None for job, _ in batch}), time.monotonic()
        jobs[0].lane.note_pass(_tokens(batch), now - started)
        for caller in {job.caller for job in jobs}:
            caller.compute_seconds += now - started
        for job in jobs:
            job.passes += 1
            job.waiting_since = started
            if not job.tokens_left:
                with suppress(InvalidStateError):  # it was cancelled, or has failed
                    job.future.set_result(job.results)

    def _compute(self, batch: _Batch, is_device_checked: bool = False) -> None:
        """A pass that fails is halved, until it fits in memory or a bad row is alone."""
        if not (live := [(job, rows) for job, rows in batch if not job.future.done()]):
            return
        first_job, first_rows = live[0]
        lane = first_job.lane
        try:
            results = iter(lane.compute([rows for _, rows in live]))
        except Exception as error:
            log.warning("a pass of %d tokens failed: %r", _tokens(live), error)  # it saw numbers, and no one's text
            if _is_out_of_memory(error):
                lane.tokens_that_fit = min(lane.tokens_that_fit, _tokens(live) / 2)
            elif not is_device_checked:
                self._raise_if_device_failed()
                is_device_checked = True
            if len(live) == first_rows.count == 1:
                with suppress(InvalidStateError):
                    first_job.future.set_exception(error)
                return
        else:
            for job, rows in live:
                job.results.extend([next(results) for _ in range(rows.count)])
            return
        for half in _halves(live):  # outside the handler, whose traceback holds the pass's memory
            self._compute(half, is_device_checked)

    def _raise_if_device_failed(self) -> None:
        try:
            for check in self._device_checks:
                check()
        except Exception as error:
            if not _is_out_of_memory(error):
                raise


def _is_out_of_memory(error: Exception) -> bool:
    return bool(_OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


def _tokens(batch: _Batch) -> int:
    return sum(rows.count * rows.length for _, rows in batch)


def _halves(batch: _Batch) -> list[_Batch]:
    if len(batch) > 1:
        return [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    ((job, rows),) = batch
    return [[(job, half)] for half in _split(rows, rows.count // 2)]


def _split(rows: Rows[Item], count: int) -> tuple[Rows[Item], Rows[Item]]:
    item, total, length, start = rows
    return Rows(item, count, length, start), Rows(item, total - count, length, start + count)
