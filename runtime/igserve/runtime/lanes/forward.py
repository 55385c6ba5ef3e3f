"""Passes from windows to logits, on any backend."""

import time
from collections.abc import Sequence

from igserve.runtime.arrays import Floats
from igserve.runtime.backends.backend import Backend
from igserve.runtime.inputs.window import Window
from igserve.runtime.lanes.readouts import read_out
from igserve.runtime.scheduling.scheduler import Lane, Rows


class ForwardLane(Lane[Window, Floats]):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def open(self, token_budget: int, seconds_per_token: float) -> None:
        super().open(token_budget, seconds_per_token)
        self.best_seconds_per_token = seconds_per_token

    def compute(self, batch: Sequence[Rows[Window]]) -> Sequence[Floats]:
        started, windows = time.perf_counter(), [rows.item for rows in batch]
        logits = self._backend.logits(windows)
        seconds_per_token = (time.perf_counter() - started) / sum(map(len, windows))
        self.best_seconds_per_token = min(self.best_seconds_per_token, seconds_per_token)
        return list(map(read_out, logits, windows))
