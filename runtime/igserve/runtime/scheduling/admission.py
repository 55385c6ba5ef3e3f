"""Lets a call in, or refuses it at once, by the work that it would have to wait for.

Short work runs first, so a call waits for all of a shorter one, and for a longer one only about as long as it takes
itself. A long page therefore shuts out no short call, and short calls cannot fill the places of long ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from igserve.runtime.errors import OverloadedError

_PLACES = 8  # a call may find this many of its own size ahead, on top of the queue's limit
_MOST_CALLS = 1024  # however little work they are
_MOST_BYTES = 256 * 2**20
_DEADLINE_MARGIN = 1.5  # for errors in the estimates
_SHORTEST_HINT, _LONGEST_HINT = 0.05, 5.0


class Admission:
    def __init__(self, queue_seconds: float) -> None:
        self._queue_seconds = queue_seconds
        self._admitted_seconds: dict[object, float] = {}
        self._held_bytes = 0

    @contextmanager
    def holding(self, seconds: float, request_bytes: int, seconds_left: float) -> Iterator[None]:
        """`seconds` is an estimate of the call's time, with the machine to itself."""
        seconds, floor = max(0, min(seconds, seconds_left)), self._queue_seconds / _MOST_CALLS
        ahead = np.minimum(np.fromiter(self._admitted_seconds.values(), float), seconds)
        wait, places_taken = float(ahead.sum()), np.maximum(ahead, floor).sum()
        is_full = places_taken > self._queue_seconds + _PLACES * max(seconds, floor)
        hint = min(max(wait / 4, _SHORTEST_HINT), _LONGEST_HINT)
        if is_full or wait * _DEADLINE_MARGIN > max(0, seconds_left):
            raise OverloadedError(
                f"the server is busy: {len(ahead):,} calls and about {wait:.3g} s of work are ahead", hint
            )
        if self._held_bytes + request_bytes > _MOST_BYTES:
            raise OverloadedError(f"the server is busy: it holds {self._held_bytes:,} bytes of requests", hint)
        self._admitted_seconds[ticket := object()] = seconds
        self._held_bytes += request_bytes
        try:
            yield
        finally:
            del self._admitted_seconds[ticket]
            self._held_bytes -= request_bytes
