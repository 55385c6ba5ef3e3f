"""The flags that several commands share, and what they stand for."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from igserve.client import Client
from igserve.client.calls import DEFAULT_ADDRESS, Options


def add_server_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--server", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="default: %(default)s")
    parser.add_argument("--wait", type=float, metavar="SECONDS", help="give the server this long to come up")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for each call (default: none)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each result")


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="needed if the server has several")
    parser.add_argument("--truncate", action="store_true", help="cut a text that is too long, instead of refusing it")
    parser.add_argument("--max-windows", type=count, metavar="N", help="read only a page's first windows")
    parser.add_argument("--charset", help="the pages' encoding (default: detected)")
    add_server_flags(parser)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def options_of(arguments: argparse.Namespace) -> Options:
    a = arguments
    return Options(model=a.model, truncate=a.truncate, max_windows=a.max_windows, timeout=a.timeout)


@contextmanager
def connected(arguments: argparse.Namespace) -> Iterator[Client]:
    with Client(arguments.server) as client:
        if arguments.wait:
            client.wait_until_ready(arguments.wait)
        yield client
