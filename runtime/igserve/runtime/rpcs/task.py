"""What a model's outputs mean for one call."""

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.errors import InvalidInputError
from igserve.v1 import explainer_pb2 as pb


class Task:
    def __init__(self, manifest: Manifest, options: pb.TaskOptions) -> None:
        self.labels, self._kind, self._activation = (
            manifest.labels,
            getattr(pb, f"TASK_{manifest.task.upper()}"),
            manifest.activation,
        )
        self._threshold = options.threshold if options.HasField("threshold") else manifest.threshold
        if options.HasField("threshold") and self._kind != pb.TASK_MULTI_LABEL:
            raise InvalidInputError(f"threshold is for multi-label models, and this one's task is {manifest.task}")
        if not 0 <= self._threshold <= 1:
            raise InvalidInputError(f"threshold is a probability from 0 to 1, and is {self._threshold}")

    def prediction(self, logits: Floats) -> pb.Prediction:
        probabilities, order = self._probabilities(logits), np.argsort(-logits, kind="stable").tolist()
        prediction = pb.Prediction(
            task=self._kind,
            activation=self._activation,
            label=self.labels[order[0]],
            labels=self.labels,
            logits=logits.tolist(),
            probabilities=probabilities,
        )
        if self._kind == pb.TASK_MULTI_LABEL:
            prediction.threshold = self._threshold
            prediction.chosen.extend(self.labels[index] for index in order if probabilities[index] > self._threshold)
            if not prediction.chosen:
                prediction.ClearField("label")
        if self._kind == pb.TASK_SCORE and len(logits) == 1:
            prediction.score = logits[0]
        return prediction

    def _probabilities(self, logits: Floats) -> list[float]:
        if self._activation == "none":
            return []
        log_total = np.logaddexp.reduce(logits) if self._activation == "softmax" else np.logaddexp(0, logits)
        probabilities: list[float] = np.exp(logits - log_total).tolist()
        return probabilities
