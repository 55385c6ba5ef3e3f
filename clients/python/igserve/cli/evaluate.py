"""`igserve evaluate`."""

import argparse
import itertools
import json
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from igserve.cli import bulk, flags, items, views
from igserve.cli.errors import BAD_INPUT, CommandError
from igserve.cli.files import check_output, writing
from igserve.cli.items import Item
from igserve.cli.parser import Parser
from igserve.cli.progress import ProgressBar
from igserve.cli.terminal import complain, show, show_json, show_table
from igserve.client.evaluation import DELETED_SHARES, Confusion, Drops, deletion_drops

Result = TypeVar("Result")

_CALLS_IN_FLIGHT = 16  # so that the server's passes are full


def add_arguments(parser: Parser) -> None:
    parser.add_argument("data", type=Path, help="JSON Lines or CSV with a label column, or a folder for each label")
    parser.add_argument(
        "--misclassified", type=Path, metavar="FILE", help="default: misclassified.jsonl, numbered if that exists"
    )
    parser.add_argument("--faithfulness", action="store_true", help="also explain inputs, and delete their top parts")
    parser.add_argument("--sample", type=flags.count, default=100, metavar="N", help="inputs for that (default: 100)")
    flags.add_model_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    data, options = arguments.data, flags.options_of(arguments)
    labelled, unlabelled = items.labelled_in(data, arguments.charset)
    out = _output_path(arguments.misclassified, data)

    with flags.connected(arguments) as client:
        if not (model := flags.chosen_model(client, arguments)).labels:
            raise CommandError(f"the model {model.name} has no classifier: fine-tune it first, and export that")
        confusion = Confusion(model.labels)
        true_labels = _match_labels(labelled, confusion.labels)

        def predict(item: Item) -> str:
            loaded, _ = item.load_labelled()
            prediction = client.predict(loaded, **options)
            if arguments.faithfulness and not prediction.probabilities:
                raise CommandError("faithfulness needs probabilities, and this is a regression model")
            return prediction.label

        answered, wrong = [], []
        for item, predicted in _for_each("Predicting", labelled, predict):
            true = true_labels[item.label]
            confusion.counts[true, predicted] += 1
            answered.append(item)
            if predicted != true:
                wrong.append({"id": item.id, **item.cells, "label": true, "target": predicted, "against": true})
        if not answered:
            raise CommandError(f"none of the {len(labelled):,} inputs could be classified")
        summary: dict[str, Any] = {
            "accuracy": confusion.correct / len(answered),
            "correct": confusion.correct,
            "evaluated": len(answered),
            "unlabelled": unlabelled,
            "failed": len(labelled) - len(answered),
            "labels": confusion.labels,
            "confusion": confusion.matrix,
            "misclassified": _write_rows(out, wrong) if wrong or arguments.misclassified else None,
        }
        if arguments.faithfulness:
            sample = random.Random(0).sample(answered, min(arguments.sample, len(answered)))
            seeds = {id(item): seed for seed, item in enumerate(sample)}

            def drops(item: Item) -> Drops:
                return deletion_drops(client, item.load(), random.Random(seeds[id(item)]), **options)

            measured = [result for _, result in _for_each("Explaining", sample, drops, calls_in_flight=2)]
            summary["failed"] += len(sample) - len(measured)
            summary["faithfulness"] = _summarise_drops(measured) if measured else None

    (show_json if arguments.json else _show_summary)(summary)
    return BAD_INPUT if summary["failed"] else 0


def _match_labels(labelled: Sequence[Item], labels: Sequence[str]) -> dict[str | None, str]:
    """Letter case aside, the data must use the model's names: a number could stand for any of them."""
    known = {label.casefold(): label for label in labels}
    matched: dict[str | None, str] = {}
    for item in labelled:
        if item.label is not None:
            if item.label.casefold() not in known:
                raise CommandError(f"{item.id}: unknown label {item.label!r}; the model's are {', '.join(labels)}")
            matched[item.label] = item.label if item.label in labels else known[item.label.casefold()]
    return matched


def _for_each(
    title: str, todo: Sequence[Item], work: Callable[[Item], Result], calls_in_flight: int = _CALLS_IN_FLIGHT
) -> Iterator[tuple[Item, Result]]:
    """In order. A bad item gets a complaint, and the rest go on."""
    with ProgressBar(title, len(todo)) as bar:
        for item, outcome in bulk.in_order(bar, todo, lambda item, _: work(item), calls_in_flight):
            if isinstance(outcome, Exception):
                complain(f"{item.id}: {outcome}")
            else:
                yield item, outcome


def _output_path(chosen: Path | None, data: Path) -> Path:
    if chosen is None:
        names = (Path(f"misclassified{f'-{number}' if number > 1 else ''}.jsonl") for number in itertools.count(1))
        return next(name for name in names if not name.exists())
    check_output("--misclassified", chosen, [data])
    return chosen


def _write_rows(path: Path, rows: list[dict[str, str | None]]) -> str:
    with writing(path):
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), "utf-8")
    return str(path)


def _summarise_drops(drops: list[Drops]) -> dict[str, Any]:
    leads = [each.top - each.random for each in drops]
    return {
        "inputs": len(drops),
        "top": statistics.mean(each.top for each in drops),
        "random": statistics.mean(each.random for each in drops),
        "standard_error": statistics.stdev(leads) / len(leads) ** 0.5 if len(leads) > 1 else None,
    }


def _show_summary(summary: dict[str, Any]) -> None:
    left_out = views.left_out(summary["unlabelled"], summary["failed"])
    show(f"Accuracy {summary['accuracy']:.1%}: {summary['correct']:,} of {summary['evaluated']:,}{left_out}", "")
    rows = [[label, *map(str, row)] for label, row in zip(summary["labels"], summary["confusion"], strict=True)]
    show_table(["true \\ predicted", *summary["labels"]], rows)
    if summary["misclassified"]:
        show("", f"To see why the rest went wrong: igserve explain --file {summary['misclassified']}")
    if drops := summary.get("faithfulness"):
        shares = f"{DELETED_SHARES[0]:.0%} to {DELETED_SHARES[-1]:.0%}"
        error = f" (standard error of the gap {drops['standard_error']:.3f})" if drops["standard_error"] else ""
        show(
            "",
            f"Drop in probability when {shares} of the words or nodes are deleted, on {drops['inputs']:,} inputs:",
            f"{drops['top']:.3f} for the top ones, {drops['random']:.3f} for random ones{error}",
        )
