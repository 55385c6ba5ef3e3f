"""`make bench`: every call through gRPC, beside Captum, the step-by-step loop and transformers, on the CPU."""

import argparse
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import torch
import transformers

from benchmarks.data import Workbench
from benchmarks.peers import Peer
from benchmarks.server import running_server
from benchmarks.timing import print_timings, time_in_turns
from igserve.client import Client, Input
from igserve.runtime.model import onednn

PARTS = "pairs", "window", "forward"
STEPS = 50
CAPTUM = "Captum, float32"


def compare(bench: Workbench, name: str, inputs: Sequence[Input], batch_sizes: Sequence[int], rounds: int) -> None:
    """On each input's first window. The peers start from tensors; igserve's time includes parsing and gRPC."""
    peer = Peer(bench.checkpoint(name))
    with running_server(bench.bundle(name), "--device", "cpu") as server, Client(server.address) as client:
        visible = client.list_models()[0].nodes == "visible"
        windows = [peer.windows(item, visible=visible)[0] for item in inputs]
        targets = [int(peer.logits([window]).argmax()) for window in windows]

        def ours(**options: object) -> None:
            for item in inputs:
                client.explain(item, max_windows=1, **options)

        def captum(batch_size: int, steps: int = STEPS, autocast: bool = False, count: int = len(inputs)) -> None:
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                for window, target in zip(windows[:count], targets, strict=False):
                    peer.captum([window], target, steps=steps, internal_batch_size=batch_size)

        def loop() -> None:
            for window, target in zip(windows, targets, strict=True):
                peer.loop(window, target, STEPS)

        def best_captum(autocast: bool) -> Callable[[], None]:
            trials = {size: partial(captum, size, max(batch_sizes), autocast, count=1) for size in batch_sizes}
            seconds = time_in_turns(trials, rounds=2)
            best = min(seconds, key=lambda size: min(seconds[size]))
            print(f"Captum's best internal_batch_size of {batch_sizes}{' under autocast' * autocast}: {best}")
            return partial(captum, best, STEPS, autocast)

        contenders = {CAPTUM: best_captum(autocast=False)}
        precisions = ["float32"]
        if onednn.supports(torch.bfloat16):
            contenders["Captum, bfloat16 autocast"] = best_captum(autocast=True)
            precisions.append("bfloat16")
        for precision in precisions:
            ours(steps=2, precision=precision)  # packs the weights
            contenders[f"igserve, {precision}"] = partial(ours, steps=STEPS, precision=precision)
        contenders["igserve, defaults (adaptive)"] = ours

        tokens = sum(window["input_ids"].shape[1] for window in windows) / len(windows)
        title = f"{name}: {len(inputs)} inputs of {tokens:.0f} tokens on average, {STEPS} steps"
        seconds = time_in_turns({"step-by-step loop, once": loop}, rounds=1) | time_in_turns(contenders, rounds)
        print_timings(title, seconds, CAPTUM, len(inputs))
        print(f"\nThe server's peak memory, with every precision loaded: {server.peak_gigabytes():.2f} GB\n")


def compare_forward(bench: Workbench, name: str, inputs: Sequence[Input], rounds: int) -> None:
    """One caller, on each input's first window. Both sides start from the raw input."""
    peer = Peer(bench.checkpoint(name))
    with running_server(bench.bundle(name), "--device", "cpu") as server, Client(server.address) as client:
        visible = client.list_models()[0].nodes == "visible"
        default_attention = peer.model.config._attn_implementation

        def theirs(item: Input, **outputs: bool) -> None:
            peer.model.set_attn_implementation("eager" if "output_attentions" in outputs else default_attention)
            peer.model(**peer.windows(item, visible=visible)[0], **outputs)

        jobs = {
            "Predict": (client.predict, theirs),
            "Embed, last layer": (client.embed, partial(theirs, output_hidden_states=True)),
            "Embed, layer 8": (partial(client.embed, layer=8), partial(theirs, output_hidden_states=True)),
            "Attend, all weights": (client.attend, partial(theirs, output_attentions=True)),
        }
        print(f"\n{name}: {len(inputs)} inputs\n\n| | igserve, ms | transformers, ms | Speed |\n|---|---|---|---|")
        for job, (ours, other) in jobs.items():
            sides = {"igserve": partial(ours, max_windows=1), "transformers": other}
            runs = {side: lambda ask=ask: deque(map(ask, inputs), maxlen=0) for side, ask in sides.items()}
            own, peers = (1000 * median(times) / len(inputs) for times in time_in_turns(runs, rounds).values())
            print(f"| {job} | {own:.3g} | {peers:.3g} | {peers / own:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    Workbench.add_arguments(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    bench = Workbench.from_arguments(arguments)
    transformers.logging.disable_progress_bar()
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {torch.get_num_threads()} threads")
    if "pairs" in arguments.only:
        compare(bench, "bert-nli", bench.pairs("test", 8, seed=7), (10, 25, 50), arguments.rounds)
    if "window" in arguments.only:
        compare(bench, "markuplm-pages", bench.pages("test", 1, seed=7), (1, 2, 4), arguments.rounds)
    if "forward" in arguments.only:
        compare_forward(bench, "bert-nli", bench.pairs("test", 20, seed=7), arguments.rounds)
        compare_forward(bench, "markuplm-pages", bench.pages("test", 3, seed=7), arguments.rounds)


if __name__ == "__main__":
    main()
