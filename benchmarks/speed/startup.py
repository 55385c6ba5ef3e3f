"""How soon a server is ready, what it holds under default calls, and how soon a command has answered."""

import subprocess
import sys
from contextlib import suppress
from functools import partial

from benchmarks.data import Workbench
from benchmarks.server import running_server
from benchmarks.speed.effort import Effort
from benchmarks.timing import print_timings, time_in_turns
from igserve.client import Client, IgserveError


def measure(bench: Workbench, effort: Effort) -> None:
    page = max(bench.pages("train", 4 * effort.pages, seed=11), key=lambda page: len(page.html))
    with running_server(bench.bundle("markuplm-pages"), "--device", "cpu") as server, Client(server.address) as client:
        print(f"\nmarkuplm-pages was ready in {server.start_seconds:.1f} s")
        commands = {"python alone": ["-c", ""], "igserve --help": ["-m", "igserve.cli", "--help"]}
        commands["igserve models"] = ["-m", "igserve.cli", "models", "--server", server.address]
        run = partial(subprocess.run, check=True, capture_output=True)
        runs = {name: partial(run, [sys.executable, *arguments]) for name, arguments in commands.items()}
        print_timings("Commands, from start to exit", time_in_turns(runs, 3 * effort.rounds), "python alone")

        windows = len(client.predict(page, max_windows=10 * effort.rounds).windows)
        client.embed(page, max_windows=2)
        client.attend(page)
        with suppress(IgserveError):  # memory does not grow with time, so a deadline may cut this short
            client.explain(page, max_windows=1, timeout=8 * effort.rounds)
        print(f"\nPeak memory after default calls on a page of {len(page.html):,} characters, of which", end=" ")
        print(f"Predict read {windows} windows: {server.peak_gigabytes():.2f} GB")
