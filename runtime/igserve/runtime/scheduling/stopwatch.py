"""Time spent in a stage that several tasks of one event loop may be in at once."""

import time


class Stopwatch:
    """Overlapping `with` blocks count once."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._inside = 0
        self._started = 0.0

    def __enter__(self) -> None:
        if not self._inside:
            self._started = time.monotonic()
        self._inside += 1

    def __exit__(self, *exception: object) -> None:
        self._inside -= 1
        if not self._inside:
            self.seconds += time.monotonic() - self._started
