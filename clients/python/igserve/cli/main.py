"""The entry point: finds the command, and turns its failure into one line and an exit status."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from igserve.cli import evaluate, export, flags, queries, serve
from igserve.cli.errors import FAILED, CommandError, exit_status
from igserve.cli.terminal import complain
from igserve.client import IgserveError

_COMMANDS = {
    "export": ("turn a checkpoint into a bundle", export.add_arguments, export.run),
    "serve": ("serve bundles over gRPC", serve.add_arguments, serve.run),
    "predict": ("classify inputs", queries.add_predict_arguments, queries.predict),
    "explain": ("show why the model decided as it did", queries.add_explain_arguments, queries.explain),
    "attend": ("show attention weights", queries.add_attend_arguments, queries.attend),
    "embed": ("give contextual vectors, and compare them", queries.add_embed_arguments, queries.embed),
    "inspect": ("show what the model would read", queries.add_inspect_arguments, queries.inspect),
    "evaluate": ("score a model, and its explanations, on labelled data", evaluate.add_arguments, evaluate.run),
    "models": ("list a server's models", flags.add_server_flags, queries.models),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a page may hold what the terminal's encoding lacks
    parser = _Parser(prog="igserve", description="Serve transformer classifiers, and explain their decisions.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (summary, add_arguments, run) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        add_arguments(command)
        command.set_defaults(run=run)
    try:
        arguments = parser.parse_args(argv)
        status: int = arguments.run(arguments)
        return status
    except (CommandError, IgserveError) as error:
        complain(str(error))
        return exit_status(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
