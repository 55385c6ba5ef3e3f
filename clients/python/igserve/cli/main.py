"""The entry point: finds the command, and turns its failure into one line and an exit status."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from igserve.cli import demo, evaluate, explain, export, finetune, flags, loadtest, queries, serve
from igserve.cli.errors import FAILED, CommandError, exit_status
from igserve.cli.parser import Parser
from igserve.cli.terminal import complain
from igserve.client import IgserveError

_COMMANDS = {
    "demo": ("serve two small models, and explain a page and a pair", demo.add_arguments, demo.run),
    "finetune": ("train a classifier on labelled pages, pairs or texts", finetune.add_arguments, finetune.run),
    "export": ("turn a checkpoint into a bundle", export.add_arguments, export.run),
    "serve": ("serve bundles over gRPC", serve.add_arguments, serve.run),
    "predict": ("classify inputs", queries.add_predict_arguments, queries.predict),
    "explain": ("show why the model decided as it did", explain.add_arguments, explain.run),
    "attend": ("show attention weights", queries.add_attend_arguments, queries.attend),
    "embed": ("give contextual vectors, and compare them", queries.add_embed_arguments, queries.embed),
    "inspect": ("show what the model would read", queries.add_inspect_arguments, queries.inspect),
    "evaluate": ("score a model, and its explanations, on labelled data", evaluate.add_arguments, evaluate.run),
    "loadtest": ("measure a server's latency and throughput", loadtest.add_arguments, loadtest.run),
    "models": ("list a server's models", flags.add_server_flags, queries.models),
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a page may hold what the terminal's encoding lacks
    parser = Parser(prog="igserve", description="Serve transformer classifiers, and explain their decisions.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (summary, add_arguments, run) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        add_arguments(command)
        command.set_defaults(run=run)
    try:
        arguments = parser.parse_args(sys.argv[1:] if argv is None else argv)
        status: int = arguments.run(arguments)
        return status
    except (CommandError, IgserveError) as error:
        complain(str(error))
        return exit_status(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:  # of the output, as under `| head`; the flush at exit must not fail again
        if not isinstance(error, BrokenPipeError):
            complain(str(error))
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
