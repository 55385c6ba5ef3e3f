import asyncio
import threading
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from igserve.runtime.scheduling.scheduler import Caller, Lane, Rows, Scheduler


class RecordingLane(Lane):
    """Each row's result is its item and number. Passes wait for `gate`."""

    def __init__(self, token_budget, rows_that_fit=1000):
        self.open(token_budget, 0)
        self.rows_that_fit = rows_that_fit
        self.passes = []
        self.started, self.gate = threading.Event(), threading.Event()

    def compute(self, batch):
        self.started.set()
        self.gate.wait(10)
        rows = [(each.item, row) for each in batch for row in range(each.start, each.stop)]
        if len(rows) > self.rows_that_fit:
            raise MemoryError
        if any(item == "bad" for item, _ in rows):
            raise ValueError("bad row")
        self.passes.append(rows)
        return rows

    def items_by_pass(self):
        return ["".join(item for item, _ in rows) for rows in self.passes]


def run_jobs(first, *later, cancel=()):
    """Each job is (lane, runs). The later ones arrive during the first one's first pass."""

    async def main(scheduler):
        tasks = [asyncio.create_task(Caller(scheduler).run(*first))]
        await asyncio.to_thread(first[0].started.wait, 10)
        tasks += [asyncio.create_task(Caller(scheduler).run(*job)) for job in later]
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
        (lane, [Rows("w", 1, 10)]), (lane, [Rows("a", 3, 20), Rows("b", 2, 30)]), (lane, [Rows("c", 2, 25)])
    )
    assert lane.items_by_pass() == ["w", "ccaa", "abb"]
    assert long == [("a", 0), ("a", 1), ("a", 2), ("b", 0), ("b", 1)]
    assert short == [("c", 0), ("c", 1)]


def test_a_row_over_the_budget_goes_alone():
    lane = RecordingLane(token_budget=10)
    run_jobs((lane, [Rows("a", 2, 50)]), (lane, [Rows("b", 1, 60)]))
    assert lane.items_by_pass() == ["a", "a", "b"]


def test_lanes_never_share_a_pass():
    one, other = RecordingLane(100), RecordingLane(100)
    run_jobs((one, [Rows("w", 1, 1)]), (one, [Rows("a", 1, 1)]), (other, [Rows("b", 1, 1)]), (one, [Rows("c", 1, 1)]))
    assert (one.items_by_pass(), other.items_by_pass()) == (["w", "ac"], ["b"])


def test_short_work_goes_first_and_long_work_still_advances():
    lane = RecordingLane(token_budget=10)
    run_jobs((lane, [Rows("L", 4, 10)]), *[(lane, [Rows("s", 1, 10)])] * 6)
    assert "".join(lane.items_by_pass()) == "LssssLssLL"


def test_abandoned_work_is_dropped_before_the_next_pass():
    lane = RecordingLane(token_budget=10)
    run_jobs((lane, [Rows("a", 50, 10)]), (lane, [Rows("b", 1, 10)]), (lane, [Rows("c", 2, 10)]), cancel=[0, 1])
    assert lane.items_by_pass() == ["a", "c", "c"]


def test_long_jobs_take_no_turns_among_themselves():
    lane = RecordingLane(token_budget=10)
    run_jobs((lane, [Rows("w", 1, 10)]), (lane, [Rows("a", 9, 10)]), (lane, [Rows("b", 8, 10)]))
    assert "".join(lane.items_by_pass()) == "w" + "b" * 8 + "a" * 9


def test_a_call_of_many_short_jobs_counts_as_long():
    lane = RecordingLane(token_budget=10)
    with closing(Scheduler()) as scheduler:
        bulk = Caller(scheduler)
        jobs = [bulk.submit(lane, [Rows("w", 1, 10)])]
        lane.started.wait(10)
        jobs += [bulk.submit(lane, [Rows("b", 1, 5)]) for _ in range(4)]
        Caller(scheduler).submit(lane, [Rows("s", 1, 10)])
        lane.gate.set()
        jobs[-1].future.result(10)
    assert lane.items_by_pass() == ["w", "s", "bb", "bb"]


def test_a_bad_row_fails_its_own_caller_and_no_batch_mate():
    lane = RecordingLane(token_budget=100)
    _, before, failure, after = run_jobs(*[(lane, [Rows(item, 3, 10)]) for item in ("w", "a", "bad", "b")])
    with pytest.raises(ValueError, match="bad row"):
        raise failure
    assert [before, after] == [[(item, row) for row in range(3)] for item in "ab"]
    assert lane.tokens_that_fit == 100


def test_a_pass_that_runs_out_of_memory_is_split_and_later_ones_are_smaller():
    lane = RecordingLane(token_budget=80, rows_that_fit=3)
    assert run_jobs((lane, [Rows("a", 12, 10)])) == [[("a", row) for row in range(12)]]
    assert (lane.items_by_pass(), round(lane.tokens_that_fit)) == (["aa"] * 6, 20)


RUNS = st.lists(st.tuples(st.sampled_from("aaaaaaaaab"), st.integers(1, 9), st.integers(1, 40)), min_size=1, max_size=3)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.booleans(), RUNS), min_size=1, max_size=8), st.integers(1, 100), st.integers(1, 12))
def test_any_jobs_get_their_own_rows_once_in_passes_within_the_budget(plans, budget, rows_that_fit):
    lanes, lengths, jobs = [RecordingLane(budget, rows_that_fit) for _ in range(2)], {"bad": 0}, []
    for lane, runs in plans:
        jobs.append((lanes[lane], []))
        for kind, rows, length in runs:
            lengths[item := "bad" if kind == "b" else f"item {len(lengths)}"] = length
            jobs[-1][1].append(Rows(item, rows, length))
    for (_, runs), result in zip(jobs, run_jobs(*jobs), strict=True):
        if any(run.item == "bad" for run in runs):
            assert isinstance(result, ValueError)
        else:
            assert result == [(run.item, row) for run in runs for row in range(run.count)]
    passes = lanes[0].passes + lanes[1].passes
    assert len({row for rows in passes for row in rows}) == sum(map(len, passes))
    assert all(len(rows) == 1 or sum(lengths[item] for item, _ in rows) <= budget for rows in passes)


def test_a_pass_that_fails_for_another_reason_leaves_later_ones_their_size():
    class FailsOnce(RecordingLane):
        def compute(self, batch):
            rows = super().compute(batch)
            if len(self.passes) == 1:
                raise RuntimeError("a passing fault")
            return rows

    lane = FailsOnce(token_budget=80)
    assert (len(run_jobs((lane, [Rows("a", 8, 10)]))[0]), lane.tokens_that_fit) == (8, 80)
