"""Numbers, in the forms that the templates draw."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from igserve.client.matrices import Array, Comparison, Embedding
from igserve.client.results import Token, Word
from igserve.client.scores import Scored, tint

HEAT_MAP_UNITS = 64


class Piece(NamedTuple):
    gap: str  # before it
    unit: Word | Token
    tint: str


class Cell(NamedTuple):
    text: str
    tint: str


def tints(units: Sequence[Scored]) -> dict[int, str]:
    """By index."""
    strongest = max((abs(unit.score or 0) for unit in units), default=0) or 1
    return {unit.index: _css(unit.score / strongest) for unit in units if unit.score is not None}


def lines(units: Sequence[Word | Token]) -> Iterator[list[Piece]]:
    """One for each text, node or window."""
    colours = tints(units)
    for _, line in groupby(units, lambda unit: unit.part if isinstance(unit, Word) else unit.window):
        neighbours = pairwise([None, *line])
        yield [Piece(_gap(before, unit), unit, colours.get(unit.index, "")) for before, unit in neighbours if unit]


def heat_maps(result: Embedding | Comparison) -> dict[str, list[list[Cell]]]:
    """Of the first units. Closer is darker in both, over the range that the different units span."""
    shown = Comparison(result.vectors[:HEAT_MAP_UNITS], [])
    cosine, euclidean = shown.cosine(), shown.euclidean()
    return {"cosine": _cells(cosine, cosine, ".2f"), "euclidean": _cells(euclidean, -euclidean, ".1f")}


def packed(weights: Array) -> str:
    """A byte for each weight, deflated. Most are then 0, so a whole model's fit in a few megabytes."""
    deflater = zlib.compressobj(level=1)
    layers = [deflater.compress((layer * 255 + 0.5).astype(np.uint8).tobytes()) for layer in weights]
    return base64.b64encode(b"".join([*layers, deflater.flush()])).decode()


def _gap(before: Word | Token | None, unit: Word | Token) -> str:
    if before is None:
        return ""
    if unit.index > before.index + 1:
        return " … "  # left out by top_k
    touches = isinstance(unit, Word) and isinstance(before, Word) and unit.start <= before.end
    return "" if touches else " "


def _cells(values: Array, closeness: Array, style: str) -> list[list[Cell]]:
    others = closeness[~np.eye(len(values), dtype=bool)] if len(values) > 1 else closeness
    strengths = ((closeness - others.min()) / (np.ptp(others) or 1)).clip(0, 1)
    rows = zip(values.tolist(), strengths.tolist(), strict=True)
    return [[Cell(format(value, style), _css(strength)) for value, strength in zip(*row, strict=True)] for row in rows]


def _css(strength: float) -> str:
    return "#{:02x}{:02x}{:02x}".format(*tint(strength))
