"""`make bench`: Explain through gRPC, beside Captum and the step-by-step loop, on the CPU."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import torch
import transformers

from benchmarks.data import Workbench
from benchmarks.peers import Peer
from benchmarks.server import running_server
from benchmarks.timing import print_timings, time_in_turns
from igserve.client import Client, Input
from igserve.runtime.model import onednn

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

        def captum(batch_size: int, steps: int = STEPS, autocast: bool = False) -> None:
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                for window, target in zip(windows, targets, strict=True):
                    peer.captum([window], target, steps=steps, internal_batch_size=batch_size)

        def loop() -> None:
            for window, target in zip(windows, targets, strict=True):
                peer.loop(window, target, STEPS)

        def best_captum(autocast: bool) -> Callable[[], None]:
            trials = {size: partial(captum, size, max(batch_sizes), autocast) for size in batch_sizes}
            seconds = time_in_turns(trials, rounds=2)
            best = min(seconds, key=lambda size: min(seconds[size]))
            print(f"Captum's best internal_batch_size of {batch_sizes}{' under autocast' * autocast}: {best}")
            return partial(captum, best, STEPS, autocast)

        contenders = {"step-by-step loop": loop, CAPTUM: best_captum(autocast=False)}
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
        print_timings(title, time_in_turns(contenders, rounds), CAPTUM, len(inputs))
        print(f"\nThe server's peak memory, with every precision loaded: {server.peak_gigabytes():.2f} GB\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    Workbench.add_arguments(parser)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    bench = Workbench.from_arguments(arguments)
    transformers.logging.disable_progress_bar()
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {torch.get_num_threads()} threads")
    compare(bench, "bert-nli", bench.pairs("test", 8, seed=7), (10, 25, 50), arguments.rounds)
    compare(bench, "markuplm-pages", bench.pages("test", 1, seed=7), (1, 2, 4), arguments.rounds)


if __name__ == "__main__":
    main()
