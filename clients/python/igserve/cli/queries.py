"""The commands that ask a server: predict, explain, inspect and models."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TypeVar, cast

from grpc import StatusCode

from igserve.cli import items, views
from igserve.cli.errors import CommandError, exit_status
from igserve.cli.items import Item
from igserve.cli.progress import progress_bar
from igserve.cli.terminal import complain, show, show_json, styled
from igserve.client import Client, Explanation, IgserveError, Inspection, Page, Prediction, enums
from igserve.client.calls import DEFAULT_ADDRESS, Options
from igserve.v1 import explainer_pb2 as pb

Result = TypeVar("Result", Prediction, Explanation, Inspection)

_ITEM_FAILURES = {StatusCode.INVALID_ARGUMENT, StatusCode.DEADLINE_EXCEEDED, StatusCode.RESOURCE_EXHAUSTED}


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--server", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="default: %(default)s")
    parser.add_argument("--wait", type=float, metavar="SECONDS", help="give the server this long to come up")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for each call (default: none)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each result")


def add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    items.add_arguments(parser)
    add_model_arguments(parser)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="needed if the server has several")
    parser.add_argument("--truncate", action="store_true", help="cut a text that is too long, instead of refusing it")
    parser.add_argument("--max-windows", type=count, metavar="N", help="read only a page's first windows")
    parser.add_argument("--charset", help="the pages' encoding (default: detected)")
    add_server_arguments(parser)


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    add_predict_arguments(parser)
    parser.add_argument("--levels", type=lambda names: names.split(","), help="any of token,word,node")


def add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    add_inspect_arguments(parser)
    parser.add_argument("--top-k", type=count, metavar="K", help="how many of the strongest to print")
    parser.add_argument("--target", metavar="LABEL", help="default: the predicted label")
    parser.add_argument("--against", metavar="LABEL", help="explain the target's lead over this label")
    parser.add_argument("--baseline", choices=enums.names(pb.Baseline).values(), help="default: mask")
    parser.add_argument("--tolerance", type=float, help="the relative error to stay under (default: 0.02)")
    parser.add_argument("--max-steps", type=count, metavar="N", help="evaluations for one window (default: 256)")
    parser.add_argument("--steps", type=count, metavar="N", help="use a fixed rule, with this many points")
    parser.add_argument(
        "--rule", choices=enums.names(pb.Rule).values(), help="default: adaptive, or gauss_legendre with --steps"
    )
    parser.add_argument("--precision", choices=enums.names(pb.Precision).values(), help="default: the server's")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def predict(arguments: argparse.Namespace) -> int:
    def ask(client: Client, item: Item) -> Prediction:
        return client.predict(item.load(), **options_of(arguments))

    return _answer_each(arguments, ask, views.show_prediction)


def explain(arguments: argparse.Namespace) -> int:
    def ask(client: Client, item: Item) -> Explanation:
        updates = client.explain_stream(
            item.load(),
            target=item.target or arguments.target,
            against=item.against or arguments.against,
            baseline=arguments.baseline,
            tolerance=arguments.tolerance,
            max_steps=arguments.max_steps,
            steps=arguments.steps,
            rule=arguments.rule,
            precision=arguments.precision,
            levels=arguments.levels,
            top_k=arguments.top_k if arguments.json else None,  # tinting needs every word
            **options_of(arguments),
        )
        with progress_bar("Explaining") as show_progress:
            for update in updates:
                show_progress(update.progress.fraction_done, update.progress.seconds_left)
        return cast(Explanation, update.explanation)  # the last update always has one

    return _answer_each(arguments, ask, lambda explanation: views.show_explanation(explanation, arguments.top_k))


def inspect(arguments: argparse.Namespace) -> int:
    def ask(client: Client, item: Item) -> Inspection:
        loaded = item.load()
        main_level = "node" if isinstance(loaded, Page) else "token"
        levels = arguments.levels or (None if arguments.json else [main_level])
        return client.inspect(loaded, levels=levels, **options_of(arguments))

    return _answer_each(arguments, ask, views.show_inspection)


def models(arguments: argparse.Namespace) -> int:
    with connected(arguments) as client:
        served = client.list_models(timeout=arguments.timeout)
    if arguments.json:
        for model in served:
            show_json(asdict(model))
    else:
        views.show_models(served)
    return 0


def options_of(arguments: argparse.Namespace) -> Options:
    a = arguments
    return Options(model=a.model, truncate=a.truncate, max_windows=a.max_windows, timeout=a.timeout)


def is_failure_of_one_item(error: Exception) -> bool:
    return not isinstance(error, IgserveError) or error.code in _ITEM_FAILURES


@contextmanager
def connected(arguments: argparse.Namespace) -> Iterator[Client]:
    with Client(arguments.server) as client:
        if arguments.wait:
            client.wait_until_ready(arguments.wait)
        yield client


def _answer_each(
    arguments: argparse.Namespace, ask: Callable[[Client, Item], Result], view: Callable[[Result], None]
) -> int:
    """A bad item gets its own error, and the rest go on."""
    todo, status = items.from_arguments(arguments), 0
    with connected(arguments) as client:
        for item in todo:
            name = {} if item.id is None else {"id": item.id}
            try:
                result = ask(client, item)
            except (CommandError, IgserveError) as error:
                if not is_failure_of_one_item(error):
                    raise
                status = exit_status(error)
                complain(str(error) if len(todo) == 1 and not arguments.file else f"{item.id}: {error}")
                if arguments.json:
                    show_json(name | {"error": str(error)})
                continue
            if arguments.json:
                show_json(name | asdict(result))
                continue
            if len(todo) > 1:
                show("", styled(str(item.id), "underline"))
            view(result)
    return status
