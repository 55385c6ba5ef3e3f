"""Packs the rows of all waiting requests into shared device passes. It counts tokens, and knows no tensors."""

import asyncio
import logging
import re
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from igserve.runtime.errors import BrokenError
from igserve.runtime.logs import stacks_of
from igserve.runtime.scheduling.stopwatch import Stopwatch

Item = TypeVar("Item")
Row = TypeVar("Row")

log = logging.getLogger(__name__)

_PATIENCE = 4  # passes that finish a short job, before the job that has waited longest gets one
_PACE_MEMORY = 5  # full passes
_BUDGET_RECOVERY = 1.002  # for each pass, after a lack of memory
# Torch on a CPU, cuBLAS and ONNX Runtime have no type of error for it.
_OUT_OF_MEMORY = re.compile("MemoryError|out of memory|allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)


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


class Lane(ABC, Generic[Item, Row]):
    """One kind of pass on one model. Only rows of one lane can share a pass."""

    def open(self, token_budget: int, seconds_per_token: float) -> None:
        """Comes before its first job."""
        self.token_budget = token_budget
        self.tokens_that_fit = float(token_budget)  # fewer, for a while, after a pass was too large
        self.seconds_per_token = seconds_per_token  # of late

    @abstractmethod
    def compute(self, slices: Sequence[Slice[Item]]) -> Sequence[Row]:
        """A result for each row, in order."""

    def note_pass(self, tokens: int, seconds: float) -> None:
        weight = min(1, tokens / self.token_budget) / _PACE_MEMORY  # a small pass says little about a busy device
        self.seconds_per_token += weight * (seconds / tokens - self.seconds_per_token)
        self.tokens_that_fit = min(self.token_budget, self.tokens_that_fit * _BUDGET_RECOVERY)


class Account:
    """One call's use of the device."""

    def __init__(self, scheduler: "Scheduler") -> None:
        self._scheduler = scheduler
        self.waiting = Stopwatch()  # for rows, in the queue or in a pass
        self.compute_seconds = 0.0  # of the passes that held any of them

    async def run(self, lane: Lane[Item, Row], runs: Sequence[Run[Item]]) -> list[Row]:
        with self.waiting:
            return await asyncio.wrap_future(self.submit(lane, runs).future)

    def submit(self, lane: Lane[Item, Row], runs: Sequence[Run[Item]]) -> "Job[Row]":
        job = Job(self, lane, runs, tokens_left=sum(run.rows * run.length for run in runs))
        self._scheduler.add(job)
        return job


@dataclass(eq=False)
class Job(Generic[Row]):
    """Cancelling its future drops the rest of its rows before the next pass."""

    account: Account
    lane: Lane[Any, Row]
    runs: Sequence[Run[Any]]
    tokens_left: int  # that are in no pass yet
    next_run: int = 0
    next_row: int = 0
    passes: int = 0
    waiting_since: float = field(default_factory=time.monotonic)
    rows: list[Row] = field(default_factory=list)  # the results so far, of all runs in order
    future: Future[list[Row]] = field(default_factory=Future)

    def take(self, room: int, at_least_one_row: bool) -> list["_Piece"]:
        """The next rows that fit in `room` tokens."""
        pieces: list[_Piece] = []
        while self.tokens_left:
            run = self.runs[self.next_run]
            count = min(run.rows - self.next_row, max(room // run.length, int(at_least_one_row and not pieces)))
            if not count:
                break
            pieces.append(_Piece(self, Slice(run.item, self.next_row, self.next_row + count), run.length))
            room -= count * run.length
            self.tokens_left -= count * run.length
            self.next_row += count
            if self.next_row == run.rows:
                self.next_run, self.next_row = self.next_run + 1, 0
        return pieces


class _Piece(NamedTuple):
    job: Job[Any]
    slice: Slice[Any]
    length: int

    @property
    def rows(self) -> int:
        return self.slice.stop - self.slice.start


class Scheduler:
    """One thread owns the device. There is no batching timer: a pass takes whatever came during the last one."""

    def __init__(self, check_device: Callable[[], None] = lambda: None) -> None:
        """`check_device` runs after a pass has failed, and raises if no pass could succeed."""
        self.failure: str | None = None  # once it is set, no job runs again
        self._check_device = check_device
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

    def _pack(self) -> list[_Piece]:
        """The call with the least work goes first. Only passes that finish a job try the others' patience, so long
        jobs take no turns among themselves, and a short call finds at most one of their passes ahead of it."""
        with self._changed:
            jobs = list(self._jobs)
        tokens_left = Counter[Account]()
        for job in jobs:
            tokens_left[job.account] += job.tokens_left
        most_patient = min(jobs, key=lambda job: job.waiting_since)
        due = most_patient if self._finishing_passes >= _PATIENCE else None
        jobs.sort(key=lambda job: (job is not due, tokens_left[job.account], job.tokens_left))

        lane, pieces = jobs[0].lane, list[_Piece]()
        room = max(1, int(lane.tokens_that_fit))
        for job in jobs:
            if job.lane is lane and room > 0:
                pieces += (taken := job.take(room, at_least_one_row=not pieces))
                room -= _tokens(taken)
        was_served = any(piece.job is most_patient for piece in pieces)
        self._finishing_passes = 0 if was_served else self._finishing_passes + (jobs[0].tokens_left == 0)
        return pieces

    def _run(self, pieces: list[_Piece]) -> None:
        started = time.monotonic()
        self._compute(pieces)
        jobs, now = {piece.job: None for piece in pieces}, time.monotonic()
        pieces[0].job.lane.note_pass(_tokens(pieces), now - started)
        for account in {job.account for job in jobs}:
            account.compute_seconds += now - started
        for job in jobs:
            job.passes += 1
            job.waiting_since = started
            if not job.tokens_left:
                with suppress(InvalidStateError):  # it was cancelled, or has failed
                    job.future.set_result(job.rows)

    def _compute(self, pieces: list[_Piece], is_device_checked: bool = False) -> None:
        """A pass that fails is halved, until it fits in memory or a bad row is alone."""
        if not (live := [piece for piece in pieces if not piece.job.future.done()]):
            return
        lane, is_one_row = live[0].job.lane, len(live) == 1 and live[0].rows == 1
        try:
            rows = iter(lane.compute([piece.slice for piece in live]))
        except Exception as error:
            log.warning("a pass of %d tokens failed: %r", _tokens(live), error)  # it saw numbers, and no one's text
            if _is_out_of_memory(error):
                lane.tokens_that_fit = min(lane.tokens_that_fit, _tokens(live) / 2)
            elif not is_device_checked:
                self._raise_if_device_failed()
                is_device_checked = True
            if is_one_row:
                with suppress(InvalidStateError):
                    live[0].job.future.set_exception(error)
                return
        else:
            for piece in live:
                piece.job.rows.extend([next(rows) for _ in range(piece.rows)])
            return
        for half in _halves(live):  # outside the handler, whose traceback holds the pass's memory
            self._compute(half, is_device_checked)

    def _raise_if_device_failed(self) -> None:
        try:
            self._check_device()
        except Exception as error:
            if not _is_out_of_memory(error):
                raise


def _is_out_of_memory(error: Exception) -> bool:
    return bool(_OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


def _tokens(pieces: list[_Piece]) -> int:
    return sum(piece.rows * piece.length for piece in pieces)


def _halves(pieces: list[_Piece]) -> list[list[_Piece]]:
    if len(pieces) > 1:
        return [pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]]
    (piece,) = pieces
    middle = piece.slice.start + piece.rows // 2
    return [[piece._replace(slice=piece.slice._replace(**{end: middle}))] for end in ("stop", "start")]
