"""What the commands that take inputs share: every item is answered, on the terminal or as JSON, and in a report."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from igserve.cli import bulk, flags, items
from igserve.cli.errors import exit_status
from igserve.cli.files import check_output, writing
from igserve.cli.items import Item, Items
from igserve.cli.parser import Parser
from igserve.cli.progress import ProgressBar
from igserve.cli.terminal import as_json, complain, show, show_json, styled
from igserve.client import Attention, Client, Embedding, Explanation, IgserveError, Inspection, Prediction
from igserve.client.results import Viewable

Result = TypeVar("Result", Prediction, Explanation, Inspection, Attention, Embedding)
Ask = Callable[[Client, Item, bulk.ShowProgress], Result]
AskList = Callable[[Client, list[Item]], Sequence[Result | IgserveError]]
AddToReport = Callable[[Viewable | Exception, str | None], None]


def add_arguments(parser: Parser, concurrency: int) -> None:
    items.add_arguments(parser)
    flags.add_model_flags(parser)
    parser.add_argument("--report", type=Path, metavar="OUT.html", help="also write the results as one HTML file")
    parser.add_argument(
        "--concurrency", type=flags.count, default=concurrency, metavar="N", help="calls at once (default: %(default)s)"
    )


def answer_each(arguments: argparse.Namespace, ask: Ask[Result], view: Callable[[Result], None]) -> int:
    with Answers.opened(arguments) as answers:
        for item, result in answers.of(ask):
            answers.give(item.id, result, view)
    return answers.status


class Answers:
    def __init__(self, arguments: argparse.Namespace, todo: Items, add_to_report: AddToReport) -> None:
        self._arguments, self.todo, self.add_to_report = arguments, todo, add_to_report
        self._are_many = len(list(islice(todo, 2))) > 1
        self.status = 0

    @classmethod
    @contextmanager
    def opened(cls, arguments: argparse.Namespace) -> Iterator["Answers"]:
        todo = items.from_arguments(arguments)
        if not arguments.report:
            yield cls(arguments, todo, lambda result, title: None)
            return
        from igserve.client.report import Report  # here, so that the commands start sooner without one

        check_output("--report", arguments.report, items.files_of(arguments, todo))
        report = Report()
        try:
            yield cls(arguments, todo, report.add)
        finally:  # a run that is cut short keeps what it has
            if report.has_results:
                with writing(arguments.report):
                    report.write(arguments.report)

    def of(self, ask: Ask[Result], ask_list: AskList[Result] | None = None) -> Iterator[tuple[Item, Result]]:
        """The good items' results. A bad item's error is given in its place."""
        arguments = self._arguments
        with flags.connected(arguments) as client, ProgressBar("Working", self.todo) as bar:
            on_list = partial(ask_list, client) if ask_list else None
            outcomes = bulk.in_order(bar, self.todo, partial(ask, client), arguments.concurrency, on_list)
            for item, outcome in outcomes:
                with bar.making_way():
                    if isinstance(outcome, Exception):
                        self._fail(item, outcome)
                    else:
                        item.note_decoding(
                            (outcome.prediction if isinstance(outcome, Explanation) else outcome).coverage
                        )
                        yield item, outcome

    def give(self, name: str | None, result: Result, view: Callable[[Result], None]) -> None:
        self.add_to_report(result, name)
        if self._arguments.json:
            self.show_json(name, result)
            return
        if name and self._are_many:
            show("", styled(name, "underline"))
        view(result)

    def show_json(self, name: str | None, result: Result) -> None:
        values = as_json(result)
        show_json(_named(name) | values | ({"markup": None} if "markup" in values else {}))  # that is for the report

    def _fail(self, item: Item, error: Exception) -> None:
        self.status = exit_status(error)
        self.add_to_report(error, item.id)
        complain(f"{item.id}: {error}" if self._are_many or self._arguments.file else str(error))
        if self._arguments.json:
            show_json(_named(item.id) | {"error": str(error)})


def _named(name: str | None) -> dict[str, Any]:
    return {} if name is None else {"id": name}
