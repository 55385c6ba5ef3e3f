"""What training aims at, for each task. Each is made of the training set's labels."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import numpy as np

from igserve.export.errors import ExportError
from igserve.runtime.arrays import Floats

Label = str | tuple[str, ...] | float


class Objective(Protocol):
    problem_type: str  # as transformers names it, which chooses the loss by it
    counts: Counter[str]  # of the inputs that have each output's label
    shift: float  # this and the next: a served logit is shift + scale x the one that is trained
    scale: float
    guess: str  # the best answer without reading the input

    def target(self, label: Any, outputs: Sequence[str]) -> Any:
        """As the loss takes it."""

    def figure(self, logits: Floats, targets: Any) -> float:
        """Higher is better."""

    def figure_of_guessing(self, targets: Any) -> float: ...

    def in_words(self, figure: float) -> str: ...


class SingleLabel:
    problem_type, shift, scale, guess = "single_label_classification", 0.0, 1.0, "one label"

    def __init__(self, labels: Sequence[str]) -> None:
        self.counts = Counter(labels)
        if len(self.counts) < 2:
            raise ExportError(f"training needs two labels or more, and the data has {', '.join(self.counts) or 'none'}")

    def target(self, label: str, outputs: Sequence[str]) -> int:
        _check_known([label], outputs)
        return outputs.index(label)

    def figure(self, logits: Floats, targets: Any) -> float:
        return float(np.mean(logits.argmax(1) == targets))

    def figure_of_guessing(self, targets: Any) -> float:
        return float(np.bincount(targets).max() / len(targets))

    def in_words(self, figure: float) -> str:
        return f"{figure:.1%} right"


class MultiLabel:
    problem_type, shift, scale, guess = "multi_label_classification", 0.0, 1.0, "one label"

    def __init__(self, labels: Sequence[tuple[str, ...]]) -> None:
        self.counts = Counter(name for names in labels for name in names)
        if not self.counts:
            raise ExportError("no input has any label")

    def target(self, label: tuple[str, ...], outputs: Sequence[str]) -> Any:
        _check_known(label, outputs)
        return np.array([name in label for name in outputs], np.float32)

    def figure(self, logits: Floats, targets: Any) -> float:
        return float(2 * targets[logits > 0].sum() / max(1, targets.sum() + (logits > 0).sum()))

    def figure_of_guessing(self, targets: Any) -> float:
        return float(2 * targets.sum(0).max() / (targets.sum() + len(targets)))

    def in_words(self, figure: float) -> str:
        return f"a micro-averaged F1 of {figure:.1%}"


class Score:
    """Scores are standardised for training, so that one learning rate suits prices and shares alike."""

    problem_type, guess = "regression", "the mean"

    def __init__(self, labels: Sequence[float]) -> None:
        self.counts, self.shift, self.scale = Counter(score=len(labels)), float(np.mean(labels)), float(np.std(labels))
        if len(set(labels)) < 2:
            raise ExportError(f"training needs scores that differ, and all are {labels[0]:g}")

    def target(self, label: float, outputs: Sequence[str]) -> Any:
        return np.array([(label - self.shift) / self.scale], np.float32)

    def figure(self, logits: Floats, targets: Any) -> float:
        return -self.scale * float(np.sqrt(np.mean((logits - targets) ** 2)))

    def figure_of_guessing(self, targets: Any) -> float:
        return -self.scale * float(targets.std())

    def in_words(self, figure: float) -> str:
        return f"a root mean squared error of {-figure:.4g}"


OBJECTIVES: dict[str, Callable[[Sequence[Any]], Objective]] = {
    "single_label": SingleLabel,
    "multi_label": MultiLabel,
    "score": Score,
}


def classes_in(label: Label) -> Collection[str]:
    return () if isinstance(label, float) else [label] if isinstance(label, str) else label


def _check_known(names: Collection[str], outputs: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in outputs]:
        raise ExportError(f"the dev set has the label {unknown[0]!r}, and the training set only {', '.join(outputs)}")
