"""Explain, beside Captum and the step-by-step loop. The peers start from tensors, and igserve from the raw input."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import median

import torch

from benchmarks.data import Workbench, random_sentence
from benchmarks.peers import Peer
from benchmarks.server import running_server
from benchmarks.speed import machine
from benchmarks.speed.effort import CALLERS, Effort
from benchmarks.timing import calls_per_second, print_timings, time_in_turns
from igserve.client import Client, Input, Page, calls
from igserve.runtime.models.ops import onednn

STEPS = 50
CAPTUM = "Captum, float32"
PRECISIONS = [name for name in ("float32", "bfloat16") if onednn.supports(getattr(torch, name))]
_YARDSTICK_OPERATIONS = 3e11  # about a second's worth


class Contest:
    """On each input's first window."""

    def __init__(self, peer: Peer, client: Client, inputs: Sequence[Input]) -> None:
        self.peer, self.client, self.inputs, (self.model,) = peer, client, inputs, client.list_models()
        self.windows = [peer.windows(item, visible=self.model.nodes == "visible")[0] for item in inputs]
        self.targets = [int(peer.logits([window]).argmax()) for window in self.windows]
        self.lengths = [window["input_ids"].shape[1] for window in self.windows]
        self.evaluations = 0.0

    def ours(self, **options: object) -> None:
        answers = [self.client.explain(item, max_windows=1, **options) for item in self.inputs]
        self.evaluations = sum(answer.evaluations for answer in answers) / len(answers)

    def captum(self, batch_size: int, steps: int, autocast: bool, count: int | None = None) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            for window, target in zip(self.windows[:count], self.targets, strict=False):
                self.peer.captum([window], target, steps=steps, internal_batch_size=batch_size)

    def loop(self, steps: int, padded_length: int | None = None) -> None:
        for window, target in zip(self.windows, self.targets, strict=True):
            self.peer.loop(window, target, steps, padded_length)

    def best_captum(self, batch_sizes: Sequence[int], steps: int, rounds: int, autocast: bool) -> Callable[[], None]:
        sizes = [size for size in batch_sizes if size <= steps]
        trials = {size: partial(self.captum, size, max(sizes), autocast, count=1) for size in sizes}
        seconds = time_in_turns(trials, min(2, rounds))
        best = min(seconds, key=lambda size: min(seconds[size]))
        print(f"Captum's best internal_batch_size of {sizes}{' under autocast' * autocast}: {best}")
        return partial(self.captum, best, steps, autocast)

    def run(self, batch_sizes: Sequence[int], steps: int, rounds: int) -> None:
        """The loop is timed once, for a fifth of the steps."""
        self.ours(steps=1)
        fixed = {CAPTUM: self.best_captum(batch_sizes, steps, rounds, autocast=False)}
        if "bfloat16" in PRECISIONS:
            fixed["Captum, bfloat16 autocast"] = self.best_captum(batch_sizes, steps, rounds, autocast=True)
        yardsticks = {}
        for name in PRECISIONS:
            self.ours(steps=1, precision=name)  # lays out the weights
            fixed[f"igserve, {name}"] = partial(self.ours, steps=steps, precision=name)
            yardsticks[name] = machine.products(getattr(torch, name), _YARDSTICK_OPERATIONS)

        loop_steps = max(1, steps // 5)
        (loop_seconds,) = time_in_turns({"loop": partial(self.loop, loop_steps)}, rounds=1)["loop"]
        timed = time_in_turns(fixed | {name: run for name, (run, _) in yardsticks.items()} | {"": self.ours}, rounds)
        seconds = {"step-by-step loop": [loop_seconds * steps / loop_steps]} | {name: timed[name] for name in fixed}
        title = f"{self.model.name}: {len(self.inputs)} inputs of {sum(self.lengths) / len(self.inputs):.0f} tokens"
        print_timings(f"{title}, {steps} steps", seconds, CAPTUM, len(self.inputs))
        best = min((name for name in fixed if name.startswith("Captum")), key=lambda name: median(timed[name]))
        seconds = {best: [each * STEPS / steps for each in timed[best]], "igserve": timed[""]}
        print_timings(
            f"Defaults: {STEPS} steps, and {self.evaluations:.0f} evaluations", seconds, best, len(self.inputs)
        )

        operations = steps * sum(machine.gradient_operations(self.model, length) for length in self.lengths)
        for name, (_, yardstick) in yardsticks.items():
            limit, ours = yardstick / median(timed[name]), operations / median(timed[f"igserve, {name}"])
            print(f"{name}: {ours / 1e9:.0f} GFLOP/s, {ours / limit:.0%} of the machine's {limit / 1e9:.0f}")


@contextmanager
def contest_on(bench: Workbench, name: str, inputs: Sequence[Input]) -> Iterator[Contest]:
    with running_server(bench.bundle(name), "--device", "cpu") as server, Client(server.address) as client:
        yield Contest(Peer(bench.checkpoint(name)), client, inputs)
        print(f"The server's peak memory: {server.peak_gigabytes():.2f} GB", flush=True)


def pairs(bench: Workbench, effort: Effort) -> None:
    with contest_on(bench, "bert-nli", bench.pairs("test", effort.explained_pairs, seed=11)) as contest:
        contest.run((10, 25, 50), STEPS, effort.rounds)
        print("\n| Defaults, pairs a second | 1 caller | 16 callers |\n|---|---|---|")
        for make in calls.explain, calls.explain_stream:
            prepared = [make(pair, {}) for pair in contest.inputs]
            rate = partial(calls_per_second, contest.client.address, prepared, seconds=60)
            print(f"| {prepared[0].method} | {rate(1, most=len(prepared)):.2f} | {rate(CALLERS, most=CALLERS):.2f} |")


def window(bench: Workbench, effort: Effort) -> None:
    with contest_on(bench, "markuplm-pages", bench.pages("test", 1, seed=7)) as contest:
        contest.run((1, 2, 4), effort.window_steps, min(2, effort.rounds))


def short_page(bench: Workbench, effort: Effort) -> None:
    draw = random.Random(0)
    page = Page("".join(f"<div><p>{random_sentence(draw, 8)}</p></div>" for _ in range(6)))
    with contest_on(bench, "markuplm-pages", [page]) as contest:
        steps, loop = max(1, effort.window_steps // 10), "step-by-step loop, padded to 512"
        stream = partial(contest.client.explain_stream, page)
        contenders = {loop: partial(contest.loop, steps, 512), "igserve, defaults": contest.ours}
        seconds = time_in_turns(contenders | {"igserve, streamed": lambda: deque(stream())}, effort.rounds)
        seconds[loop] = [each * STEPS / steps for each in seconds[loop]]
        print_timings(f"A page of {contest.lengths[0]} tokens; {STEPS} steps, timed for {steps}", seconds, loop)
