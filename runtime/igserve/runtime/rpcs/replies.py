"""The parts that several replies share."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.errors import InvalidInputError, UnsupportedError
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.rpcs.task import Task
from igserve.v1 import explainer_pb2 as pb

if TYPE_CHECKING:  # a parsing process imports this, and needs no Torch
    from igserve.runtime.served import ServedModel


def check_levels(model: "ServedModel", levels: Collection[pb.Level]) -> None:
    if pb.LEVEL_INPUT in levels:
        raise InvalidInputError("the level input is for Embed alone: use token, word or node")
    if unknown := set(levels) - {pb.LEVEL_TOKEN, pb.LEVEL_WORD, pb.LEVEL_NODE}:
        raise InvalidInputError(f"unknown level {min(unknown)}")
    if pb.LEVEL_NODE in levels and not model.manifest.inputs.pages:
        raise InvalidInputError("only pages have nodes, and this model reads texts and pairs")


def counted_from_zero(what: str, number: int, count: int) -> int:
    """As Python's indexes do, a negative number counts from the end."""
    if not -count <= number < count:
        raise InvalidInputError(f"there is no {what} {number}: they go from 0 to {count - 1}")
    return number % count


def mean_logits(reading: Reading, window_logits: list[Floats]) -> Floats:
    logits: Floats = (reading.window_shares[:, None] * window_logits).sum(0)
    if not np.isfinite(logits).all():
        raise UnsupportedError("the model's logits are not finite for this input")
    return logits


def describe_prediction(task: Task, origin: pb.Origin, reading: Reading, window_logits: list[Floats]) -> pb.Prediction:
    prediction, windows = task.prediction(mean_logits(reading, window_logits)), reading.describe_windows()
    for window, own_logits in zip(windows, window_logits, strict=True):
        window.logits.extend(own_logits.tolist())
    prediction.MergeFrom(pb.Prediction(windows=windows, coverage=reading.coverage, origin=origin))
    return prediction
