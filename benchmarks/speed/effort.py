"""How much a run measures."""

from typing import NamedTuple

CALLERS = 16


class Effort(NamedTuple):
    rounds: int
    explained_pairs: int
    pairs: int
    pages: int
    timed_steps: int  # of the 50, for full windows, where one step takes about a second; times are scaled up


FULL = Effort(rounds=3, explained_pairs=8, pairs=192, pages=24, timed_steps=10)
QUICK = Effort(rounds=1, explained_pairs=2, pairs=48, pages=6, timed_steps=2)
