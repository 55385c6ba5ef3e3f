"""Each method gives a score for each unit. Those that need only predictions get igserve's, which are the fastest."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import shap
import torch
from captum.attr import InputXGradient

from benchmarks.faithfulness.case import Case
from igserve.runtime.models.precision import is_faster_in_bfloat16

_DELETED = "␀"


class Method(NamedTuple):
    scores: Callable[[Case], Sequence[float]]
    most_pairs: int | None = None  # the slow ones take the first inputs only
    most_pages: int | None = None


def _autocast() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=is_faster_in_bfloat16(torch.device("cpu")))


def _captum(case: Case) -> Sequence[float]:
    with _autocast():
        scores = case.peer.captum([case.window], case.target, internal_batch_size=1 if case.is_page else 25)
    return case.sum_tokens(scores)


def _gradient_times_input(case: Case) -> Sequence[float]:
    embedded, _ = case.peer.ends(case.window, "zero")
    with _autocast():
        scores = InputXGradient(case.peer.encode).attribute(embedded.requires_grad_(), case.target)
    return case.sum_tokens(scores[0].sum(-1).tolist())


def _occlusion(case: Case) -> Sequence[float]:
    return (-case.probabilities([[index] for index in range(len(case.units))])).tolist()


def _shap(case: Case) -> Sequence[float]:
    """Its text masker splits at spaces, so each unit is spelt as one word."""

    def predict(texts: Sequence[str]) -> np.ndarray:
        masked = [text.replace(_DELETED, f" {_DELETED} ").split() for text in texts]
        assert {*map(len, masked)} == {len(case.units)}
        return case.probabilities([[i for i, word in enumerate(words) if word == _DELETED] for words in masked])

    masker = shap.maskers.Text(" ", mask_token=_DELETED, collapse_mask_token=False)
    text = " ".join("_".join(unit.text.split()) or "_" for unit in case.units)
    return shap.Explainer(predict, masker, seed=0)([text], silent=True).values[0].tolist()


def _random(case: Case) -> Sequence[float]:
    draw = random.Random(" ".join(unit.text for unit in case.units))
    return [draw.random() for _ in case.units]


SECANT, ADAPTIVE, RANDOM = "Secant rule", "Adaptive IG", "Random order"
METHODS = {
    SECANT: Method(lambda case: case.explain(rule="secant")),
    ADAPTIVE: Method(Case.explain),
    "Captum's IG, 50 steps": Method(_captum, 60, 10),
    "Gradient times input": Method(_gradient_times_input),
    "Occlusion": Method(_occlusion, None, 10),
    "SHAP": Method(_shap, 20, 3),
    RANDOM: Method(_random),
}
