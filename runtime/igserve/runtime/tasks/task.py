"""What a model's outputs mean for one call."""

from collections.abc import Sequence

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.target import Target
from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.errors import InvalidInputError, UnsupportedError
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.inputs.window import Window
from igserve.runtime.scheduling.forecast import TokenForecast
from igserve.runtime.tasks.question import Question
from igserve.v1 import explainer_pb2 as pb


def check_finite(logits: Floats) -> Floats:
    if not np.isfinite(logits).all():
        raise UnsupportedError("the model's logits are not finite for this input")
    return logits


def mean_logits(shares: Floats, window_logits: list[Floats]) -> Floats:
    return check_finite((shares[:, None] * window_logits).sum(0))


class Task:
    """That of a model which gives one row of logits for each window."""

    hypotheses: Sequence[str] = ()  # to read each text with
    predicts_first = False  # its question depends on its prediction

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

    def tokens_to_predict(self, forecast: TokenForecast, inputs: Sequence[pb.Input], read: pb.ReadOptions) -> float:
        return forecast.tokens(inputs, read, self.hypotheses)

    def tokens_to_explain(
        self, forecast: TokenForecast, inputs: Sequence[pb.Input], read: pb.ReadOptions, target: Target
    ) -> float:
        return forecast.tokens(inputs, read, self.hypotheses[: 2 if target.against else 1])

    def rows(self, reading: Reading) -> list[Window]:
        """What a prediction runs."""
        return reading.with_hypotheses or reading.windows

    def describe(self, reading: Reading, window_logits: list[Floats], origin: pb.Origin) -> pb.Prediction:
        """It takes the logits of the `rows`."""
        prediction = self.prediction(mean_logits(reading.window_shares, window_logits))
        for window, logits in zip(windows := reading.describe_windows(), window_logits, strict=True):
            own = self.prediction(logits) if len(windows) > 1 else prediction
            label = own.label if own.HasField("label") else None
            window.MergeFrom(pb.Window(logits=own.logits, label=label, probabilities=own.probabilities))
        prediction.MergeFrom(pb.Prediction(windows=windows, coverage=reading.coverage, origin=origin))
        return prediction

    def question(self, reading: Reading, target: Target, origin: pb.Origin, window_logits: list[Floats]) -> Question:
        """The logits are given only to a task that `predicts_first`."""

        def conclude(logits: list[Floats]) -> tuple[pb.Prediction, str]:
            prediction = self.describe(reading, logits, origin)
            return prediction, target.label(np.array(prediction.logits))

        return Question(reading, reading.windows, reading.window_shares, target, conclude)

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
