"""What the commands do differently for each task."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from igserve.cli import metric_views
from igserve.cli.labels import LabelledData, Meanings
from igserve.client import metrics


class Task(NamedTuple):
    meanings_for_model: Callable[[LabelledData, Sequence[str]], Meanings]
    meanings_to_learn: Callable[[LabelledData, Iterable[str], bool], Meanings]
    tally: Callable[[Sequence[str]], metrics.Tally]
    show: Callable[[metric_views.Summary, str], None]


TASKS = {
    "single_label": Task(
        LabelledData.classes_of_model,
        LabelledData.classes_to_learn,
        metrics.SingleLabelTally,
        metric_views.show_single_label,
    ),
    "multi_label": Task(
        LabelledData.lists_of_model,
        LabelledData.lists_to_learn,
        metrics.MultiLabelTally,
        metric_views.show_multi_label,
    ),
    "score": Task(
        LabelledData.scores_of_model, lambda data, *_: data.scores(), metrics.ScoreTally, metric_views.show_score
    ),
    "token_labels": Task(
        LabelledData.spans_of_model, lambda data, *_: data.spans(), metrics.SpanTally, metric_views.show_multi_label
    ),
}
