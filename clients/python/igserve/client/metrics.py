"""How good predictions are, for each task. A tally takes each input's true answer and its prediction."""

import math
import statistics
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from igserve.client.results import Prediction
from igserve.client.true_spans import TrueSpans
from igserve.tags import kinds_of


class Mistake(NamedTuple):
    """What to explain, to see why."""

    target: str | None
    against: str | None = None
    span_index: int | None = None


class Tally(Protocol):
    def add(self, true: Any, prediction: Prediction) -> Mistake | None: ...

    def summary(self) -> dict[str, Any]: ...


class _LabelCounts:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._right, self._inputs = labels, 0, 0
        self._true, self._predicted, self._both = Counter[str](), Counter[str](), Counter[str]()

    def _count(self, true: Collection[str], predicted: Collection[str], both: Collection[str]) -> None:
        self._true.update(true)
        self._predicted.update(predicted)
        self._both.update(both)
        self._right += len(true) == len(predicted) == len(both)
        self._inputs += 1

    def summary(self) -> dict[str, Any]:
        """The macro average leaves out labels that are neither true nor predicted anywhere."""
        counts = self._both, self._predicted, self._true
        by_label = {label: _figures(*(each[label] for each in counts)) for label in self._labels}
        used = [own for label, own in by_label.items() if self._true[label] or self._predicted[label]]
        macro = {name: sum(own[name] for own in used) / (len(used) or 1) for name in ("precision", "recall", "f1")}
        return {
            "accuracy": self._right / self._inputs,
            "correct": self._right,
            "labels": self._labels,
            "by_label": by_label,
            "macro": macro | {"support": self._true.total()},
            "micro": _figures(*(each.total() for each in counts)),
        }


class SingleLabelTally(_LabelCounts):
    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__(labels)
        self._confusion = Counter[tuple[str, str]]()

    def add(self, true: str, prediction: Prediction) -> Mistake | None:
        self._count([true], [predicted := str(prediction.label)], {true} & {predicted})
        self._confusion[true, predicted] += 1
        return None if predicted == true else Mistake(predicted, true)

    def summary(self) -> dict[str, Any]:
        matrix = [[self._confusion[true, predicted] for predicted in self._labels] for true in self._labels]
        return super().summary() | {"confusion": matrix}


class MultiLabelTally(_LabelCounts):
    """An input is right if all of its labels are."""

    def add(self, true: Collection[str], prediction: Prediction) -> Mistake | None:
        self._count(true, prediction.chosen, {*true} & {*prediction.chosen})
        wrong = [label for label in (*prediction.chosen, *true) if (label in true) != (label in prediction.chosen)]
        return Mistake(wrong[0]) if wrong else None


class SpanTally(_LabelCounts):
    """It counts spans, or fields. Only a span that was predicted can be explained, so a miss alone is no `Mistake`."""

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__(kinds_of(labels))

    def add(self, true: TrueSpans, prediction: Prediction) -> Mistake | None:
        (right, wrong), spans = true.judge(prediction.spans), prediction.spans
        self._count(true.labels(), [spans[i].label for i in right + wrong], [spans[i].label for i in right])
        return Mistake(spans[wrong[0]].label, span_index=wrong[0]) if wrong else None


class ScoreTally:
    """No score counts as a mistake."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._true: list[float] = []
        self._logits: list[float] = []
        self._probabilities: list[float] = []

    def add(self, true: float, prediction: Prediction) -> None:
        self._true.append(true)
        self._logits.append(prediction.logits[0])
        self._probabilities += prediction.probabilities

    def summary(self) -> dict[str, Any]:
        """A sigmoid's output is what true scores from 0 to 1 are set against."""
        of_sigmoid = bool(self._probabilities) and min(self._true) >= 0 and max(self._true) <= 1
        predicted = self._probabilities if of_sigmoid else self._logits
        errors = [own - true for true, own in zip(self._true, predicted, strict=True)]
        return {
            "compared": "sigmoid" if of_sigmoid else "score",
            "mean_absolute_error": statistics.fmean(map(abs, errors)),
            "root_mean_squared_error": math.hypot(*errors) / len(errors) ** 0.5,
            "pearson": _correlation(self._true, predicted),
            "spearman": _correlation(_ranks(self._true), _ranks(self._logits)),
        }


def _figures(both: int, predicted: int, true: int) -> dict[str, float]:
    """A share of nothing is 0."""
    f1 = 2 * both / (predicted + true or 1)
    return {"precision": both / (predicted or 1), "recall": both / (true or 1), "f1": f1, "support": true}


def _correlation(first: list[float], second: list[float]) -> float | None:
    """None if either is constant."""
    return statistics.correlation(first, second) if min(len({*first}), len({*second})) > 1 else None


def _ranks(values: list[float]) -> list[float]:
    """Ties share their mean rank."""
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value)) / 2 for value in values]
