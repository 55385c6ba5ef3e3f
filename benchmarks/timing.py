"""Timing several ways to do one job, in turns, so that a noisy machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

Contenders = Mapping[str, Callable[[], object]]


def time_in_turns(contenders: Contenders, rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return seconds


def print_timings(title: str, seconds: Mapping[str, list[float]], reference: str, jobs: int = 1) -> None:
    """Each time is that of `jobs` jobs, and is shown for one."""
    print(f"\n{title}\n\n| | Seconds, median (range) | Speed |\n|---|---|---|")
    for name, times in seconds.items():
        median = statistics.median(times)
        spread = f"{min(times) / jobs:.3g} to {max(times) / jobs:.3g}"
        ratio = statistics.median(seconds[reference]) / median
        print(f"| {name} | {median / jobs:.3g} ({spread}) | {ratio:.2f}x |", flush=True)
