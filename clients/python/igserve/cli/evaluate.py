"""`igserve evaluate`."""

import argparse
import itertools
import json
import os
import random
import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from igserve.cli import bulk, flags, hints, views
from igserve.cli.errors import BAD_INPUT, CommandError
from igserve.cli.files import check_output
from igserve.cli.items import Item, or_standard_input
from igserve.cli.labels import LabelledData
from igserve.cli.parser import Parser
from igserve.cli.progress import ProgressBar
from igserve.cli.tasks import TASKS, Task
from igserve.cli.terminal import complain, show, show_json
from igserve.client import Client, Input, Pair, Prediction, Text
from igserve.client.calls import PredictOptions
from igserve.client.evaluation import DELETED_SHARES, Drops, deletion_drops
from igserve.client.files import replacing
from igserve.client.metrics import Mistake
from igserve.client.true_spans import TrueSpans

Result = TypeVar("Result")

_CALLS_IN_FLIGHT = 16  # so that the server's passes are full


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "data", type=or_standard_input, help="JSON Lines or CSV with a label column, or a folder for each label"
    )
    parser.add_argument(
        "--misclassified", type=Path, metavar="FILE", help="default: misclassified.jsonl, numbered if that exists"
    )
    parser.add_argument("--faithfulness", action="store_true", help="also explain inputs, and delete their top parts")
    parser.add_argument("--sample", type=flags.count, default=100, metavar="N", help="inputs for that (default: 100)")
    flags.add_rule_flags(parser)
    flags.add_task_flags(parser)
    flags.add_label_flags(parser)
    flags.add_model_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    a = arguments
    if (a.rule or a.steps) and not a.faithfulness:
        raise CommandError("--rule and --steps are for --faithfulness")
    if a.misclassified:
        check_output("--misclassified", a.misclassified, [a.data])
    with flags.connected(a) as client:
        if not (model := flags.chosen_model(client, a)).labels:
            raise CommandError(f"the model {model.name} has no classifier: fine-tune it first, and export that")
        labels, task_name = model.labels, model.task
        if a.candidates:  # their task depends on the other options
            probe = client.predict(Text("a"), **flags.prediction_options_of(a))
            labels, task_name = probe.labels, probe.task
        if (task := TASKS.get(task_name or "")) is None:
            raise CommandError("the server and this command are of different releases: upgrade the older one")
        if a.faithfulness and task_name == "token_labels":
            raise CommandError("--faithfulness needs a probability for the whole input, and this model labels tokens")
        known = labels if task_name == "multi_label" else []
        data = LabelledData(a.data, flags.format_of(a), a.label_columns, a.tags, known)
        evaluation = _Evaluation(a, client, data, task, labels)
        summary = evaluation.score()
        try:  # the figures are shown, whatever becomes of the rest
            summary["misclassified"] = evaluation.write_misclassified()
            if a.faithfulness:
                summary["faithfulness"], failed = evaluation.measure_faithfulness()
                summary["failed"] += failed
        finally:
            if a.json:
                show_json(summary)
            else:
                _show_summary(task, summary, ["--model", model.name, *_task_flags(a), *hints.same_server(a)])
    return BAD_INPUT if summary["failed"] or (a.misclassified and not summary["misclassified"]) else 0


class _Evaluation:
    def __init__(
        self, arguments: argparse.Namespace, client: Client, data: LabelledData, task: Task, labels: list[str]
    ) -> None:
        self._arguments, self._client, self._data = arguments, client, data
        self._options = flags.prediction_options_of(arguments)
        self._tally, self._meanings = task.tally(labels), task.meanings_for_model(data, labels)
        self._failed: set[int] = set()  # this and the next: by the places of the labelled items
        self._mistakes: dict[int, Mistake] = {}

    def score(self) -> dict[str, Any]:
        (count, unlabelled), cut = self._data.counts(self._meanings), 0
        outcomes = _for_each("Predicting", self._data.labelled(self._meanings), count, self._predict)
        for place, (item, prediction) in enumerate(outcomes):
            if not prediction:
                self._failed.add(place)
                continue
            item.note_decoding(prediction.coverage)
            if mistake := self._tally.add(self._meanings[str(item.label)], prediction):
                self._mistakes[place] = mistake
            coverage = prediction.coverage
            cut += not item.is_page and coverage.windows_total == 1 and coverage.tokens_read < coverage.tokens_total
        if len(self._failed) == count:
            raise CommandError(f"none of the {count:,} inputs could be classified")
        return self._tally.summary() | {
            "evaluated": count - len(self._failed),
            "unlabelled": unlabelled,
            "failed": len(self._failed),
            "truncated": cut,
            "misclassified": None,
        }

    def write_misclassified(self) -> str | None:
        """Gives the file's name, if one was written."""
        if not ((chosen := self._arguments.misclassified) or self._mistakes):
            return None
        names = (Path(f"misclassified{f'-{number}' if number > 1 else ''}.jsonl") for number in itertools.count(1))
        path = chosen or next(name for name in names if not os.path.lexists(name))
        try:
            with replacing(path) as file:
                for place, item in self._answered():
                    if mistake := self._mistakes.get(place):
                        meaning = self._meanings[str(item.label)]
                        label = item.label if isinstance(meaning, TrueSpans) else meaning
                        print(json.dumps({"id": item.id, **item.cells, "label": label, **mistake._asdict()}), file=file)
        except OSError as error:
            complain(f"cannot write {path}: {error.strerror}; --misclassified names another place")
            return None
        return hints.path(path)

    def measure_faithfulness(self) -> tuple[dict[str, Any] | None, int]:
        """The drops, and how many inputs failed."""
        count = self._data.counts(self._meanings)[0] - len(self._failed)
        drawn = random.Random(0).sample(range(count), min(self._arguments.sample, count))
        seed_at = {place: seed for seed, place in enumerate(drawn)}
        sample = [(item, seed_at[place]) for place, (_, item) in enumerate(self._answered()) if place in seed_at]
        seeds = {id(item): seed for item, seed in sample}

        def drops(item: Item) -> Drops:
            a, draw, loaded = self._arguments, random.Random(seeds[id(item)]), item.load()
            return deletion_drops(self._client, loaded, draw, a.rule, a.steps, **self._options_for(loaded))

        outcomes = _for_each("Explaining", [item for item, _ in sample], len(sample), drops, calls_in_flight=2)
        measured = [result for _, result in outcomes if result]
        return _summarise_drops(measured) if measured else None, len(sample) - len(measured)

    def _predict(self, item: Item) -> Prediction:
        loaded, _ = item.load_labelled()
        prediction = self._client.predict(loaded, **self._options_for(loaded))
        if self._arguments.faithfulness and not prediction.probabilities:
            raise CommandError("faithfulness needs probabilities, and this is a regression model")
        return prediction

    def _options_for(self, loaded: Input) -> PredictOptions:
        """A long pair is cut, as in training."""
        a = self._arguments
        return self._options | PredictOptions(truncate=a.truncate or bool(a.candidates) or isinstance(loaded, Pair))

    def _answered(self) -> Iterator[tuple[int, Item]]:
        return (each for each in enumerate(self._data.labelled(self._meanings)) if each[0] not in self._failed)


def _for_each(
    title: str,
    todo: Iterable[Item],
    count: int,
    work: Callable[[Item], Result],
    calls_in_flight: int = _CALLS_IN_FLIGHT,
) -> Iterator[tuple[Item, Result | None]]:
    """In order. A bad item gets a complaint and None, and the rest go on."""
    with ProgressBar(title, count) as bar:
        for item, outcome in bulk.in_order(bar, todo, lambda item, _: work(item), calls_in_flight):
            if isinstance(outcome, Exception):
                complain(f"{item.id}: {outcome}")
            yield item, None if isinstance(outcome, Exception) else outcome


def _task_flags(a: argparse.Namespace) -> list[str]:
    values = {
        "threshold": a.threshold,
        "candidates": a.candidates and ",".join(a.candidates),
        "template": a.template,
        "max-windows": a.max_windows,
    }
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _summarise_drops(drops: list[Drops]) -> dict[str, Any]:
    leads = [each.top - each.random for each in drops]
    return {
        "inputs": len(drops),
        "top": statistics.mean(each.top for each in drops),
        "random": statistics.mean(each.random for each in drops),
        "standard_error": statistics.stdev(leads) / len(leads) ** 0.5 if len(leads) > 1 else None,
    }


def _show_summary(task: Task, summary: dict[str, Any], model_flags: list[object]) -> None:
    task.show(summary, views.left_out(summary["unlabelled"], summary["failed"]))
    if cut := summary["truncated"]:
        show("", f"{cut:,} did not fit the model's window, and were cut.")
    if (file := summary["misclassified"]) and "correct" in summary:
        explain = hints.command("explain", "--file", file, *model_flags, *["--truncate"] * bool(cut))
        show("", f"To see why the rest went wrong: {explain}")
    if drops := summary.get("faithfulness"):
        shares = f"{DELETED_SHARES[0]:.0%} to {DELETED_SHARES[-1]:.0%}"
        error = f" (standard error of the gap {drops['standard_error']:.3f})" if drops["standard_error"] else ""
        show(
            "",
            f"Drop in probability when {shares} of the words or nodes are deleted, on {drops['inputs']:,} inputs:",
            f"{drops['top']:.3f} for the top ones, {drops['random']:.3f} for random ones{error}",
        )
