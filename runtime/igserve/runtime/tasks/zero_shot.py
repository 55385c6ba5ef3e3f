"""Zero-shot classification: an NLI model scores each candidate by whether the text entails a hypothesis made of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from igserve.runtime import limits
from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.target import Target
from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.errors import InvalidInputError, UnsupportedError
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.tasks.question import Question
from igserve.runtime.tasks.task import Task, check_finite
from igserve.v1 import explainer_pb2 as pb

_DEFAULT_TEMPLATE = "This example is {}."
_LONGEST_HYPOTHESIS = 2000


class ZeroShot(Task):
    """Candidates compete, unless there is only one or a threshold is given. Then each is set against its own
    contradiction."""

    predicts_first = True

    def __init__(self, manifest: Manifest, options: pb.TaskOptions, input_count: int) -> None:
        candidates, template = tuple(options.candidates), options.template or _DEFAULT_TEMPLATE
        _check(candidates, template, input_count)
        are_independent = len(candidates) == 1 or options.HasField("threshold")
        kind, activation = ("multi_label", "sigmoid") if are_independent else ("single_label", "softmax")
        super().__init__(replace(manifest, labels=candidates, task=kind, activation=activation), options)  # type: ignore[arg-type]
        self.hypotheses = [template.replace("{}", candidate) for candidate in candidates]
        entailment = _label_starting(manifest.labels, "entail")
        opposite = _label_starting(manifest.labels, "contradict", "not", "non") if are_independent else ""
        self._entailment = Target(manifest.labels, entailment, opposite)

    def describe(self, reading: Reading, window_logits: list[Floats], origin: pb.Origin) -> pb.Prediction:
        prediction = self.prediction(
            check_finite(np.array([self._entailment.weights(each) @ each for each in window_logits]))
        )
        prediction.MergeFrom(pb.Prediction(coverage=reading.coverage, origin=origin))
        return prediction

    def question(self, reading: Reading, target: Target, origin: pb.Origin, window_logits: list[Floats]) -> Question:
        prediction = self.describe(reading, window_logits, origin)
        names = [label := target.label(np.array(prediction.logits)), *filter(None, [target.against])]
        windows = [reading.with_hypotheses[self.labels.index(name)] for name in names]
        is_text = np.concatenate([window.is_content for window in windows])

        def to_reading(scores: Floats) -> Floats:
            own = np.zeros((len(scores), len(reading.is_content)))
            own[:, reading.is_content] = scores[:, is_text].reshape(len(scores), len(windows), -1).sum(1)
            return own

        shares = np.array([1.0, -1.0][: len(windows)])
        return Question(reading, windows, shares, self._entailment, lambda _: (prediction, label), to_reading)


def _check(candidates: Sequence[str], template: str, input_count: int) -> None:
    if (count := len(candidates) * input_count) > (most := limits.LIMITS.inputs_per_call):
        raise InvalidInputError(
            f"each input and candidate make a pair: there are {count:,}, and the limit (inputs_per_call) is {most:,}"
        )
    if template.count("{}") != 1:
        raise InvalidInputError(f"the template needs one {{}} for the candidate, as in {_DEFAULT_TEMPLATE!r}")
    if len(template) + max(map(len, candidates)) > _LONGEST_HYPOTHESIS:
        raise InvalidInputError(f"a candidate and the template may have {_LONGEST_HYPOTHESIS:,} characters together")
    if not all(map(str.strip, candidates)):
        raise InvalidInputError("a candidate is empty")
    if twice := [name for name, count in Counter(candidates).items() if count > 1]:
        raise InvalidInputError(f"the candidate {twice[0]!r} is given twice")


def _label_starting(labels: Sequence[str], *starts: str) -> str:
    if not (found := [label for label in labels if label.lower().startswith(starts)]):
        raise UnsupportedError(
            f"candidates need an NLI model, with the labels entailment and contradiction, and not {', '.join(labels)}"
        )
    return found[0]
