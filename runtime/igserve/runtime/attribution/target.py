"""What is explained: one logit, or the difference of two."""

from collections.abc import Sequence

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.errors import InvalidInputError


class Target:
    def __init__(self, labels: Sequence[str], label: str, against: str) -> None:
        """With no `label`, it is the predicted one."""
        for name in label, against:
            if name and name not in labels:
                raise InvalidInputError(f"unknown label {name!r}; the labels are {', '.join(labels)}")
        self._labels, self.named, self.against = labels, label, against
        self._check(label)

    def label(self, logits: Floats) -> str:
        return self._check(self._choose(logits))

    def weights(self, logits: Floats) -> Floats:
        """(labels,): F is this times the logits."""
        weights = np.zeros(len(self._labels))
        weights[self._labels.index(self._choose(logits))] = 1
        if self.against:
            weights[self._labels.index(self.against)] -= 1
        return weights

    def _choose(self, logits: Floats) -> str:
        return self.named or self._labels[int(logits.argmax())]

    def _check(self, label: str) -> str:
        if label and label == self.against:
            raise InvalidInputError(f"{label!r} is both the target and the label that it is set against")
        return label
