"""The flags that several commands share, and what they stand for."""

import argparse
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from igserve.cli import columns
from igserve.cli.errors import CommandError
from igserve.cli.files import read_keys
from igserve.cli.parser import Parser
from igserve.cli.rows import Format
from igserve.client import Client, Model, Tls, enums
from igserve.client.calls import Options, PredictOptions
from igserve.client.connection import DEFAULT_ADDRESS, ConnectionSettings
from igserve.v1 import explainer_pb2 as pb


def add_server_flags(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each result")
    add = parser.add_setting
    add("--server", "default: %(default)s", default=DEFAULT_ADDRESS, metavar="HOST:PORT")
    add("--wait", "give the server this long to come up", type=from_zero, metavar="SECONDS")
    add("--timeout", "for each call (default: %(default)s)", type=positive, metavar="SECONDS")
    add("--key-file", "holds the bearer key; or set IGSERVE_KEY", type=Path, metavar="FILE")
    add("--tls", "the default if a key would leave this machine, or with --ca", action=argparse.BooleanOptionalAction)
    add("--ca", "the authority of the server's certificate", type=Path, metavar="PEM")
    add("--client-cert", "for mutual TLS", type=Path, metavar="PEM")
    add("--client-key", "its private key", type=Path, metavar="PEM")


def add_model_flags(parser: Parser) -> None:
    parser.add_argument("--model", help="needed if the server has several")
    parser.add_argument("--truncate", action="store_true", help="cut a long text or pair to one window")
    parser.add_argument("--max-windows", type=count, metavar="N", help="read only an input's first windows")
    add_reading_flags(parser)
    add_server_flags(parser)


def add_task_flags(parser: Parser) -> None:
    parser.add_argument("--threshold", type=float, metavar="P", help="for a multi-label model (default: the bundle's)")
    parser.add_argument("--candidates", type=names, metavar="A,B,C", help="the labels, for zero-shot on an NLI model")
    parser.add_argument("--template", metavar="TEXT", help="their hypothesis (default: This example is {}.)")


def add_label_flags(parser: Parser) -> None:
    parser.add_argument(
        "--label-columns", type=names, default=[], metavar="A,B,C", help="a column of 0 and 1 for each label"
    )
    parser.add_argument(
        "--tags", type=names, default=[], metavar="O,B-PER,…", help="the names of numbered tags, from 0"
    )


def add_rule_flags(parser: Parser) -> None:
    rules = enums.names(pb.Rule).values()
    parser.add_argument("--rule", choices=rules, help="default: adaptive, or gauss_legendre with --steps")
    parser.add_argument(
        "--steps", type=count, metavar="N", help="a fixed rule's points, or the secant rule's intervals"
    )


def add_reading_flags(parser: Parser) -> None:
    parser.add_argument("--charset", help="the encoding of pages and CSV files (default: detected)")
    parser.add_argument(
        "--columns", type=columns.parse_flag, default={}, metavar="text=A,pair=B,label=C", help="of a row file"
    )
    parser.add_argument("--quotes", choices=("cells", "text"), help="whether a table's quote marks enclose cells")


def format_of(arguments: argparse.Namespace) -> Format:
    return Format(arguments.charset, arguments.columns, arguments.quotes)


def add_checkpoint_flags(parser: Parser) -> None:
    add = parser.add_argument_group("what a checkpoint's files may leave in doubt").add_argument
    add("--tokenizer-from", choices=("file", "config"), help="follow tokenizer.json, or tokenizer_config.json")
    add("--token-types", action=argparse.BooleanOptionalAction, help="whether a pair's second text has its own type")
    add("--truncation-side", choices=("left", "right"), help="where a long text is cut (default: the tokenizer's)")
    add("--ignore-custom", action="store_true", help="take the plain model, without custom code or unused weights")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def index(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def from_zero(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return number


def positive(text: str) -> float:
    if not (number := from_zero(text)):
        raise argparse.ArgumentTypeError("it must be above 0")
    return number


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def prediction_options_of(arguments: argparse.Namespace) -> PredictOptions:
    a = arguments
    return PredictOptions(**options_of(a), threshold=a.threshold, candidates=a.candidates, template=a.template)


def options_of(arguments: argparse.Namespace) -> Options:
    a = arguments
    return Options(model=a.model, truncate=a.truncate, max_windows=a.max_windows, timeout=a.timeout)


def connection_settings(arguments: argparse.Namespace) -> ConnectionSettings:
    key = read_keys(arguments.key_file)[0] if arguments.key_file else os.environ.get("IGSERVE_KEY", "").strip()
    files = arguments.ca, arguments.client_cert, arguments.client_key
    return ConnectionSettings(
        key=key or None, tls=Tls(*files) if any(files) and arguments.tls is not False else arguments.tls
    )


def chosen_model(client: Client, arguments: argparse.Namespace) -> Model:
    served = client.list_models(timeout=arguments.timeout)
    matching = [model for model in served if arguments.model in (None, model.name)]
    if len(matching) != 1:
        raise CommandError(f"--model must be one of {', '.join(model.name for model in served)}")
    return matching[0]


@contextmanager
def connected(arguments: argparse.Namespace) -> Iterator[Client]:
    with Client(arguments.server, **connection_settings(arguments)) as client:
        if arguments.wait:
            client.wait_until_ready(arguments.wait)
        yield client
