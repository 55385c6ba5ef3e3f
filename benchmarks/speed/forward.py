"""Predict, Embed and Attend, beside transformers and Optimum. Everyone starts from the raw input."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.data import Workbench
from benchmarks.optimum_peer import running_optimum
from benchmarks.peers import Peer
from benchmarks.server import running_server
from benchmarks.speed.effort import CALLERS, Effort
from benchmarks.timing import calls_per_second, print_timings, time_in_turns
from igserve.client import Client, Input, Pair, calls
from igserve.runtime.models.device import choose_device
from igserve.runtime.models.precision import is_faster_in_bfloat16

FASTER = ["bfloat16"] * is_faster_in_bfloat16(choose_device("cpu"))


@contextmanager
def _optimum(bench: Workbench) -> Iterator[Callable[..., list]]:
    """Gives a way to run pairs through bert-nli, as Optimum exports and optimises it."""
    with running_optimum() as call:

        def run(output: str, pairs: Sequence[Pair], batch_size: int = 1) -> list:
            if not (folder := bench.work / f"optimum-{output}").joinpath("tokenizer.json").exists():
                call("optimise", bench.checkpoint("bert-nli"), output, folder)
            return call("run", folder, output, [(pair.first, pair.second) for pair in pairs], batch_size)

        yield run


def one_caller(bench: Workbench, effort: Effort) -> None:
    with _optimum(bench) as optimum:
        _compare_alone(bench, "bert-nli", bench.pairs("test", effort.pairs // 6, seed=11), effort.rounds, optimum)
    _compare_alone(bench, "markuplm-pages", bench.pages("test", effort.pages // 6, seed=11), effort.rounds, None)


def _compare_alone(bench: Workbench, name: str, inputs: Sequence[Input], rounds: int, optimum: Callable | None) -> None:
    """On each input's first window."""
    peer = Peer(bench.checkpoint(name))
    with running_server(bench.bundle(name), "--device", "cpu") as server, Client(server.address) as client:
        visible, usual_attention = client.list_models()[0].nodes == "visible", peer.model.config._attn_implementation

        def theirs(**outputs: bool) -> None:
            peer.model.set_attn_implementation("eager" if "output_attentions" in outputs else usual_attention)
            for item in inputs:
                peer.model(**peer.windows(item, visible=visible)[0], **outputs)

        jobs = {
            "Predict": (client.predict, theirs, "logits"),
            "Embed, last layer": (client.embed, partial(theirs, output_hidden_states=True), "last_hidden_state"),
            "Embed, layer 8": (partial(client.embed, layer=8), partial(theirs, output_hidden_states=True), None),
            "Attend, all weights": (client.attend, partial(theirs, output_attentions=True), None),
        }
        print(f"\n{name}: {len(inputs)} inputs, one caller, in ms\n")
        print("| | igserve (range) | Of that, outside the pass | transformers | Optimum |\n|---|---|---|---|---|")
        for job, (ours, other, output) in jobs.items():
            ask = partial(ours, max_windows=1)
            sides = {"igserve": lambda ask=ask: deque(map(ask, inputs), maxlen=0), "transformers": other}
            if optimum and output:
                sides["Optimum"] = partial(optimum, output, inputs)
                optimum(output, inputs[:1])
            ask(inputs[0])
            in_passes, seconds = _seconds_in_passes(server.log), time_in_turns(sides, rounds)
            outside = (sum(seconds["igserve"]) - _seconds_in_passes(server.log) + in_passes) / rounds
            ms = {side: 1000 * np.array(times) / len(inputs) for side, times in seconds.items()}
            own = ms.pop("igserve")
            peers = [f"{median(times):.3g} ({median(times) / median(own):.2f}x)" for times in ms.values()]
            spread = f"{median(own):.3g} ({own.min():.3g} to {own.max():.3g})"
            print(f"| {job} | {spread} | {1000 * outside / len(inputs):.2g} | {' | '.join(peers)} |", flush=True)
        print(f"\nThe server's peak memory: {server.peak_gigabytes():.2f} GB")


def _seconds_in_passes(log: Path) -> float:
    time.sleep(0.05)  # a streamed call's last message may come before its line in the log
    return sum(json.loads(line).get("compute_ms", 0) for line in log.read_text().splitlines() if line[0] == "{") / 1000


def many_callers(bench: Workbench, effort: Effort) -> None:
    """Optimum's best is offline: it has all the pairs, sorted by length."""
    pairs = bench.pairs("test", effort.pairs, seed=11)
    with ExitStack() as stack:
        optimum = partial(stack.enter_context(_optimum(bench)), "logits")
        clients = {}
        for precision in "float32", *FASTER:
            flags = "--device", "cpu", "--lazy-gradients", "--predict-precision", precision
            server = stack.enter_context(running_server(bench.bundle("bert-nli"), *flags))
            clients[precision] = stack.enter_context(Client(server.address))

        def load(client: Client, make: Callable = calls.predict) -> None:
            calls_per_second(client.address, [make(pair, {}) for pair in pairs], CALLERS, 600, most=len(pairs))

        by_length = sorted(pairs, key=lambda pair: len(pair.first + pair.second))
        optimum(pairs[:1])
        trials = time_in_turns({size: partial(optimum, by_length, size) for size in (8, 16, 32)}, rounds=1)
        best, alone = min(trials, key=trials.get), "Optimum, once for each request"
        contenders = {
            alone: partial(optimum, pairs),
            f"Optimum, offline, in sorted batches of {best}": partial(optimum, by_length, best),
            **{f"Predict, {precision}": partial(load, client) for precision, client in clients.items()},
            "Embed": partial(load, clients["float32"], calls.embed),
            "Attend": partial(load, clients["float32"], calls.attend),
            "Inspect": partial(load, clients["float32"], calls.inspect),
        }
        load(clients["float32"], calls.attend)  # lays out the weights
        title = f"bert-nli: {len(pairs)} pairs, {CALLERS} callers"
        print_timings(title, time_in_turns(contenders, effort.rounds), alone, len(pairs))
        for precision in FASTER:
            _print_agreement(clients["float32"], clients[precision], bench.pairs("test", 5 * effort.pairs, seed=12))


def _print_agreement(exact: Client, faster: Client, pairs: Sequence[Pair]) -> None:
    one, other = (np.array([each.probabilities for each in client.predict(pairs)]) for client in (exact, faster))
    gaps, same = np.abs(one - other).max(1), (one.argmax(1) == other.argmax(1)).sum()
    print(f"\nThe faster Predict gave float32's label for {same} of {len(pairs)} pairs.", end=" ")
    print(f"Probabilities differed by {np.median(gaps):.2g} in the median, and {gaps.max():.2g} at most.")
