"""Token labels: each word or node takes its first token's likeliest tag, and neighbouring tags join into spans."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from igserve.runtime import limits
from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.attribution.target import Target
from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.inputs.tag_layout import OVERLAP, TagLayout, overlapping_windows
from igserve.runtime.inputs.window import Readout, Window
from igserve.runtime.scheduling.forecast import TokenForecast
from igserve.runtime.tasks.question import Question
from igserve.runtime.tasks.task import Task, check_finite
from igserve.tags import OUTSIDE, kinds_of, runs_of, split_tag
from igserve.v1 import explainer_pb2 as pb


class _Tagged(NamedTuple):
    prediction: pb.Prediction
    layout: TagLayout
    tags: Ints  # for each unit
    runs: list[range]  # each span's units


class TokenLabels(Task):
    """Its labels are the kinds of span. A span's logit for one is the mean, over its units, of that kind's tag."""

    predicts_first = True

    def __init__(self, manifest: Manifest, options: pb.TaskOptions, span: int | None) -> None:
        super().__init__(manifest, options)
        self._tags, self._unit, self._span = manifest.labels, manifest.span_unit, span or 0
        self.labels = (*kinds_of(self._tags), *{OUTSIDE}.intersection(self._tags))

    def tokens_to_predict(self, forecast: TokenForecast, inputs: Sequence[pb.Input], read: pb.ReadOptions) -> float:
        return forecast.tokens(inputs, read) / (1 - OVERLAP)

    def tokens_to_explain(
        self, forecast: TokenForecast, inputs: Sequence[pb.Input], read: pb.ReadOptions, target: Target
    ) -> float:
        return forecast.tokens(inputs, pb.ReadOptions(max_windows=1))

    def rows(self, reading: Reading) -> list[Window]:
        return overlapping_windows(reading)[0]

    def describe(self, reading: Reading, window_logits: list[Floats], origin: pb.Origin) -> pb.Prediction:
        return self._tag(reading, window_logits, origin).prediction

    def question(self, reading: Reading, target: Target, origin: pb.Origin, window_logits: list[Floats]) -> Question:
        prediction, layout, tags, runs = self._tag(reading, window_logits, origin)
        if self._span >= len(runs):
            found = f"it finds {len(runs):,}, which count from 0" if runs else "it finds none"
            raise InvalidInputError(f"there is no span {self._span} to explain in this input: {found}")
        label, units = target.named or prediction.spans[self._span].label, np.array(runs[self._span])
        owners, outputs = layout.deciding_windows()[units], self._outputs_like(tags[units])
        indexes, counts = np.unique(owners, return_counts=True)
        windows = [
            replace(layout.windows[i], readout=Readout(layout.positions(i, units[owners == i]), outputs[owners == i]))
            for i in indexes
        ]
        places = np.concatenate([_places_in_reading(reading, layout, index) for index in indexes])

        def to_reading(scores: Floats) -> Floats:
            return np.array([np.bincount(places, channel, len(reading.is_content)) for channel in scores])

        own = Target(self.labels, label, target.against)
        return Question(
            reading, windows, counts / len(units), own, lambda _: (prediction, label), to_reading, self._span
        )

    def _tag(self, reading: Reading, window_logits: list[Floats], origin: pb.Origin) -> _Tagged:
        layout = TagLayout.of(reading, self._unit)
        logits = check_finite(layout.unit_logits(window_logits).astype(float))
        tags, probabilities = logits.argmax(1), np.exp(logits.max(1) - np.logaddexp.reduce(logits, 1))
        runs = list(runs_of([self._tags[tag] for tag in tags.tolist()], layout.fragments.tolist()))
        prediction = pb.Prediction(
            task=self._kind,
            activation=self._activation,
            labels=kinds_of(self._tags),
            windows=reading.describe_windows(),
            coverage=reading.coverage,
            origin=origin,
        )
        (parts, offsets), xpath_characters = reading.fragment_places(), 0
        for kind, run in runs:
            fragment, start, end = layout.fragments[run[0]], layout.bounds[run[0], 0], layout.bounds[run[-1], 1]
            span = prediction.spans.add(label=kind, text=reading.fragments[fragment][start:end])
            span.start, span.end = offsets[fragment] + start, offsets[fragment] + end
            span.probability = probabilities[run.start : run.stop].mean()
            if nodes := reading.nodes:
                span.node, span.xpath = parts[fragment], nodes.elements.xpath(nodes.element_of_node[parts[fragment]])
                limits.check("xpath_characters", xpath_characters := xpath_characters + len(span.xpath))
            else:
                span.side = fragment
        return _Tagged(prediction, layout, tags, [run for _, run in runs])

    def _outputs_like(self, tags: Ints) -> Ints:
        """(units, labels): each label's tag with the prefix that the unit's own has, or else its first one."""
        by_parts = {split_tag(tag): index for index, tag in enumerate(self._tags)}
        first = {kind: index for (_, kind), index in reversed(by_parts.items())}
        prefixes = [split_tag(self._tags[tag])[0] for tag in tags]
        return np.array([[by_parts.get((prefix, kind), first[kind]) for kind in self.labels] for prefix in prefixes])


def _places_in_reading(reading: Reading, layout: TagLayout, index: int) -> Ints:
    """Of a window's positions. Its special tokens count as those of the reading's first window."""
    is_content, start = layout.windows[index].is_content, layout.window_starts[index]
    places = np.arange(len(is_content))
    places[is_content] = np.flatnonzero(reading.is_content)[start : start + is_content.sum()]
    return places
