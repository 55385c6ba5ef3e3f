"""Timing several ways to do one job, in turns, so that a noisy machine treats them alike."""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from igserve.client.calls import Call
from igserve.client.connection import Connection
from igserve.client.load.traffic import Bounds, Traffic

Contenders = Mapping[str, Callable[[], object]]


def time_in_turns(contenders: Contenders, rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return seconds


def calls_per_second(address: str, calls: Sequence[Call], callers: int, seconds: float, most: int = 100_000) -> float:
    """In a closed loop, until either bound is reached. Every call must succeed."""

    async def load() -> float:
        traffic, started = Traffic(Connection(address), [(1, calls)]), time.perf_counter()
        samples = await traffic.closed_loop(callers, Bounds(seconds, most))
        rate = len(samples) / (time.perf_counter() - started)
        await traffic.close()
        if failed := [sample for sample in samples if sample.code != "OK"]:
            sys.exit(f"{len(failed)} of {len(samples)} calls failed: {failed[0].message}")
        return rate

    return asyncio.run(load())


def print_timings(title: str, seconds: Mapping[str, list[float]], reference: str, jobs: int = 1) -> None:
    """Each time is that of `jobs` jobs, and is shown for one."""
    print(f"\n{title}\n\n| | Seconds, median (range) | Speed |\n|---|---|---|")
    for name, times in seconds.items():
        median = statistics.median(times)
        spread = f"{min(times) / jobs:.3g} to {max(times) / jobs:.3g}"
        ratio = statistics.median(seconds[reference]) / median
        print(f"| {name} | {median / jobs:.3g} ({spread}) | {ratio:.2f}x |", flush=True)
