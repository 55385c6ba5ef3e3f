"""How much a run measures."""

from typing import NamedTuple

CALLERS = 16


class Effort(NamedTuple):
    rounds: int
    explained_pairs: int
    pairs: int
    pages: int
    window_steps: int  # each takes about a second


FULL = Effort(rounds=3, explained_pairs=8, pairs=192, pages=24, window_steps=50)
QUICK = Effort(rounds=1, explained_pairs=2, pairs=48, pages=6, window_steps=3)
