"""How scores are ranked and coloured, in reports and on the terminal alike."""

from collections.abc import Sequence
from typing import TypeVar

from igserve.client.results import Node, Token, Word

Scored = TypeVar("Scored", Token, Word, Node, Token | Word)

FOR, AGAINST = (60, 140, 230), (240, 140, 30)  # blue and orange, which colour-blind readers can tell apart


def ranked(units: Sequence[Scored]) -> list[Scored]:
    return sorted(units, key=lambda unit: -abs(unit.score or 0))


def tint(strength: float) -> list[int]:
    """From -1 to 1, as red, green and blue. Black text reads on all of them."""
    return [round(255 - abs(strength) * (255 - channel)) for channel in (FOR if strength >= 0 else AGAINST)]
