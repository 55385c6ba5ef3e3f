"""`igserve explain`."""

import argparse
import threading
import time
from collections.abc import Sized
from typing import cast

from igserve.cli import flags, queries, views
from igserve.cli.answers import Answers
from igserve.cli.bulk import ShowProgress
from igserve.cli.errors import CommandError
from igserve.cli.items import Item
from igserve.cli.parser import Parser
from igserve.cli.terminal import complain
from igserve.client import Client, Explanation, IgserveError, Progress, enums
from igserve.client.calls import ExplainOptions
from igserve.v1 import explainer_pb2 as pb

_LONG_WAIT = 10  # seconds


def add_arguments(parser: Parser) -> None:
    queries.add_inspect_arguments(parser)
    parser.add_argument("--top-k", type=flags.count, metavar="K", help="how many of the strongest to print")
    parser.add_argument("--target", metavar="LABEL", help="default: the predicted label")
    parser.add_argument("--against", metavar="LABEL", help="explain the target's lead over this label")
    parser.add_argument(
        "--span", type=flags.index, metavar="N", help="of token labels, as predict lists it (default: 0)"
    )
    parser.add_argument("--hold", choices=enums.names(pb.Hold).values(), help="keep that side in the baseline")
    parser.add_argument("--baseline", choices=enums.names(pb.Baseline).values(), help="default: mask")
    flags.add_task_flags(parser)
    flags.add_rule_flags(parser)
    parser.add_argument("--tolerance", type=float, help="the relative error to stay under (default: 0.02)")
    parser.add_argument("--max-steps", type=flags.count, metavar="N", help="evaluations for one window (default: 256)")
    parser.add_argument("--precision", choices=enums.names(pb.Precision).values(), help="default: the server's")


def run(arguments: argparse.Namespace) -> int:
    def ask(client: Client, item: Item, show_progress: ShowProgress) -> Explanation:
        started = time.monotonic()
        for update in client.explain_stream(item.load(), **_options(arguments, item)):
            show_progress(update.progress.fraction_done)
            hint.consider(update.progress, time.monotonic() - started)
        return cast(Explanation, update.explanation)  # the last update always has one

    def ask_list(client: Client, items: list[Item]) -> list[Explanation | IgserveError]:
        return client.explain([item.load() for item in items], **_options(arguments, items[0]))

    with Answers.opened(arguments) as answers:
        hint = _SecantHint(answers.todo, arguments.concurrency)
        # By any other rule, one input fills the server's passes, and takes long enough to show its progress.
        for item, explanation in answers.of(ask, ask_list if arguments.rule == "secant" else None):
            answers.give(item.id, explanation, lambda each: views.show_explanation(each, arguments.top_k))
    return answers.status


def _options(a: argparse.Namespace, item: Item) -> ExplainOptions:
    if item.span_index and not item.span_index.isdecimal():
        raise CommandError(f"its span_index is {item.span_index!r}, and not a whole number from 0 up")
    return ExplainOptions(
        target=item.target or a.target,
        against=item.against or a.against,
        span=int(item.span_index) if item.span_index else a.span,
        hold=a.hold,
        baseline=a.baseline,
        tolerance=a.tolerance,
        max_steps=a.max_steps,
        steps=a.steps,
        rule=a.rule,
        precision=a.precision,
        levels=a.levels,
        top_k=a.top_k if a.json else None,  # tinting needs every word
        markup=bool(a.report),
        **flags.prediction_options_of(a),
    )


class _SecantHint:
    """Says once, if a run will be long, what the secant rule would take. It takes one input to stand for all."""

    def __init__(self, todo: Sized, concurrency: int) -> None:
        self._todo, self._concurrency = todo, concurrency
        self._count, self._is_given, self._lock = 0, False, threading.Lock()

    def consider(self, progress: Progress, seconds_so_far: float) -> None:
        with self._lock:
            if self._is_given or not progress.secant_seconds:
                return
            try:
                self._count = self._count or len(self._todo)
            except CommandError:  # the run will come to the damage, and name it
                self._count = 1
            seconds = (seconds_so_far + (progress.seconds_left or 0)) * max(1, self._count / self._concurrency)
            if seconds > max(_LONG_WAIT, secant := progress.secant_seconds * self._count):
                self._is_given = True
                shown = f"{secant:.1f} s" if secant < _LONG_WAIT else f"{secant:,.0f} s"
                complain(f"at this pace it takes over {_LONG_WAIT} s; with --rule secant, it would take about {shown}")
