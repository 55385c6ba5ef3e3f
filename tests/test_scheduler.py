import asyncio
import threading
from contextlib import closing

import pytest

from igserve.runtime.scheduler import Run, Scheduler


class RecordingLane:
    """Each row's result is its item and number. Passes wait for `gate`."""

    def __init__(self, token_budget):
        self.token_budget = token_budget
        self.passes = []
        self.started, self.gate = threading.Event(), threading.Event()

    def compute(self, slices):
        self.started.set()
        self.gate.wait(10)
        rows = [(piece.item, row) for piece in slices for row in range(piece.start, piece.stop)]
        self.passes.append(rows)
        if any(item == "bad" for item, _ in rows):
            raise ValueError("bad row")
        return rows

    def items_by_pass(self):
        return ["".join(item for item, _ in rows) for rows in self.passes]


def run_jobs(first, *later, cancel=()):
    """Each job is (lane, runs). The later ones arrive during the first one's first pass."""

    async def main(scheduler):
        tasks = [asyncio.create_task(scheduler.run(*first))]
        await asyncio.to_thread(first[0].started.wait, 10)
        tasks += [asyncio.create_task(scheduler.run(*job)) for job in later]
        await asyncio.sleep(0)
        for index in cancel:
            tasks[index].cancel()
            await asyncio.wait([tasks[index]])
        for lane, _ in first, *later:
            lane.gate.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    with closing(Scheduler()) as scheduler:
        return asyncio.run(main(scheduler))


def test_waiting_requests_share_passes_and_get_their_own_rows_in_order():
    lane = RecordingLane(token_budget=100)
    _, long, short = run_jobs(
        (lane, [Run("w", 1, 10)]), (lane, [Run("a", 3, 20), Run("b", 2, 30)]), (lane, [Run("c", 2, 25)])
    )
    assert lane.items_by_pass() == ["w", "ccaa", "abb"]
    assert long == [("a", 0), ("a", 1), ("a", 2), ("b", 0), ("b", 1)]
    assert short == [("c", 0), ("c", 1)]


def test_a_row_over_the_budget_goes_alone():
    lane = RecordingLane(token_budget=10)
    run_jobs((lane, [Run("a", 2, 50)]), (lane, [Run("b", 1, 60)]))
    assert lane.items_by_pass() == ["a", "a", "b"]


def test_lanes_never_share_a_pass():
    one, other = RecordingLane(100), RecordingLane(100)
    run_jobs((one, [Run("w", 1, 1)]), (one, [Run("a", 1, 1)]), (other, [Run("b", 1, 1)]), (one, [Run("c", 1, 1)]))
    assert (one.items_by_pass(), other.items_by_pass()) == (["w", "ac"], ["b"])


def test_short_work_goes_first_and_long_work_still_advances():
    lane = RecordingLane(token_budget=10)
    run_jobs((lane, [Run("L", 4, 10)]), *[(lane, [Run("s", 1, 10)])] * 6)
    assert "".join(lane.items_by_pass()) == "LssssLssLL"


def test_abandoned_work_is_dropped_before_the_next_pass():
    lane = RecordingLane(token_budget=10)
    run_jobs((lane, [Run("a", 50, 10)]), (lane, [Run("b", 1, 10)]), (lane, [Run("c", 2, 10)]), cancel=[0, 1])
    assert lane.items_by_pass() == ["a", "c", "c"]


def test_a_failed_pass_reaches_its_caller_and_the_worker_goes_on():
    lane = RecordingLane(token_budget=10)
    failure, success = run_jobs((lane, [Run("bad", 3, 10)]), (lane, [Run("a", 1, 10)]))
    with pytest.raises(ValueError, match="bad row"):
        raise failure
    assert success == [("a", 0)]
    assert len(lane.passes) == 2
