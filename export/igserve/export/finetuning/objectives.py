"""What training aims at, for each task. Each is made of the training set's labels."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, cast

import numpy as np

from igserve.export.errors import ExportError
from igserve.export.finetuning.corpus import Example
from igserve.export.finetuning.labels import Tagging, classes_in
from igserve.runtime.arrays import Floats
from igserve.tags import OUTSIDE, runs_of

NO_TARGET = -100  # that transformers' losses pass over


class Objective(Protocol):
    problem_type: str  # as transformers names it, which chooses the loss by it
    counts: Counter[str]  # of the inputs that have each output's label
    shift: float  # this and the next: a served logit is shift + scale x the one that is trained
    scale: float
    guess: str  # the best answer without reading the input

    def targets(self, example: Example, outputs: Sequence[str]) -> list[Any]:
        """For each window, as the loss takes them."""

    def figure(self, examples: Sequence[Example], logits: Sequence[Floats], outputs: Sequence[str]) -> float:
        """From the logits of each example's windows. Higher is better."""

    def figure_of_guessing(self, examples: Sequence[Example], outputs: Sequence[str]) -> float: ...

    def in_words(self, figure: float) -> str: ...


class _OfWholeInputs(ABC):
    """Each window has the input's target, and their logits are averaged as the server does."""

    def targets(self, example: Example, outputs: Sequence[str]) -> list[Any]:
        return [self._target(example.label, outputs)] * len(example.windows)

    def figure(self, examples: Sequence[Example], logits: Sequence[Floats], outputs: Sequence[str]) -> float:
        means = [each.shares @ own.reshape(len(own), -1) for each, own in zip(examples, logits, strict=True)]
        return self._figure(np.array(means), np.array([self._target(each.label, outputs) for each in examples]))

    def figure_of_guessing(self, examples: Sequence[Example], outputs: Sequence[str]) -> float:
        return self._figure_of_guessing(np.array([self._target(each.label, outputs) for each in examples]))

    @abstractmethod
    def _target(self, label: Any, outputs: Sequence[str]) -> Any: ...

    @abstractmethod
    def _figure(self, logits: Floats, targets: Any) -> float: ...

    @abstractmethod
    def _figure_of_guessing(self, targets: Any) -> float: ...


class SingleLabel(_OfWholeInputs):
    problem_type, shift, scale, guess = "single_label_classification", 0.0, 1.0, "one label"

    def __init__(self, labels: Sequence[str]) -> None:
        self.counts = Counter(labels)
        if len(self.counts) < 2:
            raise ExportError(f"training needs two labels or more, and the data has {', '.join(self.counts) or 'none'}")

    def _target(self, label: str, outputs: Sequence[str]) -> int:
        _check_known([label], outputs)
        return outputs.index(label)

    def _figure(self, logits: Floats, targets: Any) -> float:
        return float(np.mean(logits.argmax(1) == targets))

    def _figure_of_guessing(self, targets: Any) -> float:
        return float(np.bincount(targets).max() / len(targets))

    def in_words(self, figure: float) -> str:
        return f"{figure:.1%} right"


class MultiLabel(_OfWholeInputs):
    problem_type, shift, scale, guess = "multi_label_classification", 0.0, 1.0, "one label"

    def __init__(self, labels: Sequence[tuple[str, ...]]) -> None:
        self.counts = Counter(name for names in labels for name in names)
        if not self.counts:
            raise ExportError("no input has any label")

    def _target(self, label: tuple[str, ...], outputs: Sequence[str]) -> Any:
        _check_known(label, outputs)
        return np.array([name in label for name in outputs], np.float32)

    def _figure(self, logits: Floats, targets: Any) -> float:
        return float(2 * targets[logits > 0].sum() / max(1, targets.sum() + (logits > 0).sum()))

    def _figure_of_guessing(self, targets: Any) -> float:
        return float(2 * targets.sum(0).max() / (targets.sum() + len(targets)))

    def in_words(self, figure: float) -> str:
        return f"a micro-averaged F1 of {figure:.1%}"


class Score(_OfWholeInputs):
    """Scores are standardised for training, so that one learning rate suits prices and shares alike."""

    problem_type, guess = "regression", "the mean"

    def __init__(self, labels: Sequence[float]) -> None:
        self.counts, self.shift, self.scale = Counter(score=len(labels)), float(np.mean(labels)), float(np.std(labels))
        if len(set(labels)) < 2:
            raise ExportError(f"training needs scores that differ, and all are {labels[0]:g}")

    def _target(self, label: float, outputs: Sequence[str]) -> Any:
        return np.array([(label - self.shift) / self.scale], np.float32)

    def _figure(self, logits: Floats, targets: Any) -> float:
        return -self.scale * float(np.sqrt(np.mean((logits - targets) ** 2)))

    def _figure_of_guessing(self, targets: Any) -> float:
        return -self.scale * float(targets.std())

    def in_words(self, figure: float) -> str:
        return f"a root mean squared error of {-figure:.4g}"


class TokenLabels:
    """A word's first token learns its tag, and a span is right if its words and its label are."""

    problem_type, shift, scale, guess = "single_label_classification", 0.0, 1.0, "no span"

    def __init__(self, labels: Sequence[Tagging]) -> None:
        if not (kinds := Counter(kind for label in labels for kind in classes_in(label))):
            raise ExportError("no input has any span")
        self.counts = Counter({OUTSIDE: len(labels)} | {f"{p}-{k}": count for k, count in kinds.items() for p in "BI"})

    def targets(self, example: Example, outputs: Sequence[str]) -> list[Any]:
        tagging = cast(Tagging, example.label)
        _check_known(sorted({*tagging.tags}), outputs)
        layout, numbers = tagging.layout, np.array([*map(outputs.index, tagging.tags)], int)
        targets = [np.full(len(window), NO_TARGET) for window in layout.windows]
        for index, own in enumerate(targets):
            own[layout.positions(index, layout.units_in(index))] = numbers[layout.units_in(index)]
        return targets

    def figure(self, examples: Sequence[Example], logits: Sequence[Floats], outputs: Sequence[str]) -> float:
        both = total = 0
        for example, own in zip(examples, logits, strict=True):
            tagging = cast(Tagging, example.label)
            tags, layout = tagging.tags, tagging.layout
            guessed = [outputs[index] for index in layout.unit_logits(list(own)).argmax(1)]
            true, predicted = ({*runs_of(each, layout.fragments.tolist())} for each in (tags, guessed))
            both, total = both + len(true & predicted), total + len(true) + len(predicted)
        return 2 * both / max(1, total)

    def figure_of_guessing(self, examples: Sequence[Example], outputs: Sequence[str]) -> float:
        return 0.0

    def in_words(self, figure: float) -> str:
        return f"an F1 over spans of {figure:.1%}"


OBJECTIVES: dict[str, Callable[[Sequence[Any]], Objective]] = {
    "single_label": SingleLabel,
    "multi_label": MultiLabel,
    "score": Score,
    "token_labels": TokenLabels,
}


def _check_known(names: Collection[str], outputs: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in outputs]:
        raise ExportError(f"the dev set has the label {unknown[0]!r}, and the training set only {', '.join(outputs)}")
