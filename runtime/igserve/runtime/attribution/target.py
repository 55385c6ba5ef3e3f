"""What is explained: one logit, or the difference of two."""

from collections.abc import Sequence

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.errors import InvalidInputError


def check_labels(labels: Sequence[str], *names: str) -> None:
    for name in names:
        if name and name not in labels:
            raise InvalidInputError(f"unknown label {name!r}; the labels are {', '.join(labels)}")


def target_weights(labels: Sequence[str], target: str, against: str) -> Floats:
    """(labels,): F is this times the logits."""
    if target == against:
        raise InvalidInputError(f"{target!r} is both the target and the label that it is set against")
    weights = np.zeros(len(labels))
    weights[labels.index(target)] = 1
    if against:
        weights[labels.index(against)] = -1
    return weights
