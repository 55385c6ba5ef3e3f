"""Checks that several calls share."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from igserve.runtime.errors import InvalidInputError
from igserve.v1 import explainer_pb2 as pb

if TYPE_CHECKING:  # a parsing process imports this, and needs no Torch
    from igserve.runtime.served import ServedModel


def check_levels(model: "ServedModel", levels: Collection[pb.Level]) -> None:
    if pb.LEVEL_INPUT in levels:
        raise InvalidInputError("the level input is for Embed alone: use token, word, sentence or node")
    if unknown := set(levels) - {pb.LEVEL_TOKEN, pb.LEVEL_WORD, pb.LEVEL_SENTENCE, pb.LEVEL_NODE}:
        raise InvalidInputError(f"unknown level {min(unknown)}")
    if pb.LEVEL_NODE in levels and not model.manifest.inputs.pages:
        raise InvalidInputError("only pages have nodes, and this model reads texts and pairs")


def counted_from_zero(what: str, number: int, count: int) -> int:
    """As Python's indexes do, a negative number counts from the end."""
    if not -count <= number < count:
        raise InvalidInputError(f"there is no {what} {number}: they go from 0 to {count - 1}")
    return number % count
