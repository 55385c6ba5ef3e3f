"""What a stage of load showed, and whether that meets an objective."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from igserve.client.load.traffic import Sample

STAGES = ("parse", "queue", "compute")
_UNITS: dict[str, dict[str, float]] = {
    "p50": {"ms": 1, "s": 1000},
    "errors": {"%": 0.01},
    "throughput": {"": 1, "/s": 1},
}
_UNITS |= {"p95": _UNITS["p50"], "p99": _UNITS["p50"]}


@dataclass(frozen=True)
class Summary:
    """Latencies are of the calls that succeeded, and None if none did."""

    calls: int
    throughput: float  # successes a second, from the first planned call to the last answer
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    server_ms: dict[str, float]  # the mean of each stage
    errors: dict[str, int]  # by status code

    @classmethod
    def of(cls, samples: Sequence[Sample], seconds: float) -> Self:
        good = [sample for sample in samples if sample.code == "OK"]
        latencies = sorted(1000 * sample.seconds for sample in good)
        p50, p95, p99 = (latencies[math.ceil(p * len(good) / 100) - 1] if good else None for p in (50, 95, 99))
        stages = {name: 1000 * statistics.fmean(s.stage_seconds.get(name, 0) for s in good) for name in STAGES if good}
        errors = Counter(sample.code for sample in samples if sample.code != "OK")
        return cls(len(samples), len(good) / seconds, p50, p95, p99, stages, dict(errors))


class Objective(NamedTuple):
    """Throughput must reach its bound, and the others must not pass theirs."""

    name: str
    bound: float
    text: str

    @classmethod
    def parse_all(cls, text: str) -> list[Self]:
        """Failed calls have no latency, so none is allowed unless `errors` says how many."""
        objectives = []
        for part in text.split(","):
            match = re.fullmatch(r"(\w+) *(?:[<>]=?|=) *(\d*\.?\d+) *(\S*)", part.strip())
            if not match or match[3] not in _UNITS.get(match[1], {}):
                raise ValueError(f"{part!r} is not like p50=80ms, p95=1.5s, p99=2s, errors=1% or throughput=20")
            objectives.append(cls(match[1], float(match[2]) * _UNITS[match[1]][match[3]], part.strip()))
        return (
            objectives if any(o.name == "errors" for o in objectives) else [*objectives, cls("errors", 0, "errors=0%")]
        )

    def is_met_by(self, summary: Summary) -> bool:
        if self.name == "throughput":
            return summary.throughput >= self.bound
        if self.name == "errors":
            return sum(summary.errors.values()) <= self.bound * summary.calls
        latency: float | None = getattr(summary, f"{self.name}_ms")
        return latency is not None and latency <= self.bound
