"""`make gpu-check`: the server on a GPU, against transformers and Captum there. Offline, on random weights."""

import argparse
import random
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.data import random_page, random_pair
from benchmarks.parity import Finding, report
from benchmarks.peers import Peer, relative_error
from benchmarks.server import running_server
from benchmarks.synthetic import BASE, TINY, save_checkpoint
from benchmarks.timing import calls_per_second, print_timings, time_in_turns
from igserve.client import Client, Input, Pair, calls
from igserve.export.exporter import export
from igserve.runtime.backends import onnx
from igserve.runtime.models.device import GPU_TOKEN_BUDGET, choose_device
from igserve.runtime.models.precision import has_products

STEPS = 50
CALLERS = 64
ERROR_BOUNDS = {"float32": 1e-3, "mixed": 0.02, "float16": 0.05, "bfloat16": 0.15}
PAGE = random_page(random.Random(0))
PAIRS = [random_pair(random.Random(seed)) for seed in range(256)]
INPUTS = {"markuplm": [PAGE], "bert": [*PAIRS[:6], Pair("a dog " * 148, "a man")]}


class Check:
    def __init__(self, device: torch.device, folder: Path) -> None:
        self.device, self.is_rehearsal = device, device.type == "cpu"
        size = TINY | {"num_hidden_layers": 2, "num_attention_heads": 1} if self.is_rehearsal else BASE
        self.peers, self.bundles = {}, [folder / family for family in INPUTS]
        for bundle in self.bundles:
            checkpoint = save_checkpoint(folder / "checkpoints" / bundle.name, bundle.name, size)
            export(str(checkpoint), bundle)
            self.peers[bundle.name] = Peer(checkpoint, str(device))
        self.precisions = [name for name in ERROR_BOUNDS if has_products(device, getattr(torch, name, torch.bfloat16))]

    def findings(self) -> Iterator[Finding]:
        flags = ["--device", str(self.device), *["--pass-tokens", str(GPU_TOKEN_BUDGET)] * self.is_rehearsal]
        for graphs in [[]] if self.is_rehearsal else [[], ["--cuda-graphs"]]:
            with running_server(*self.bundles, *flags, *graphs) as server, Client(server.address) as client:
                print(f"\nWith{'' if graphs else 'out'} --cuda-graphs: ready in {server.start_seconds:.1f} s")
                yield from self.of_server(client)
        if self.is_rehearsal:  # the tests have the other backends
            return
        others = [("--predict-precision", "float16", 0.02), ("--backend", "torchscript", 1e-3)]
        if onnx.runs_on(self.device):
            others.append(("--backend", "onnx", 1e-3))
        else:
            print("not checked: ONNX Runtime, whose CUDA provider is not installed")
        for flag, value, bound in others:
            with running_server(*self.bundles, *flags, flag, value) as server, Client(server.address) as client:
                yield from self.logits(client, value, bound)

    def of_server(self, client: Client) -> Iterator[Finding]:
        yield from self.logits(client, "torch", 1e-3)
        for model in INPUTS:
            yield from self.insides(client, model)
            yield from self.attributions(client, model)
        passes = client.explain(PAGE, model="markuplm", max_windows=1, steps=STEPS).passes
        yield "passes for 50 steps of 512 tokens", passes, 1
        self.time_a_window(client)
        self.time_pairs(client)
        if not self.is_rehearsal:
            yield self.memory_growth(client)
            for layer in range(12):  # their outputs are more than the graphs may hold, so all are made again
                client.embed([PAGE] * 16, model="markuplm", level="input", layer=layer)
            yield from self.logits(client, "after large outputs", 1e-3)

    def logits(self, client: Client, name: str, bound: float) -> Iterator[Finding]:
        for model, peer in self.peers.items():
            ours = [prediction.logits for prediction in client.predict(INPUTS[model], model=model)]
            theirs = [peer.logits(peer.windows(item)) for item in INPUTS[model]]
            yield f"{model}: logits, {name}", np.abs(np.subtract(ours, theirs)).max(), bound

    def insides(self, client: Client, model: str) -> Iterator[Finding]:
        item, peer = INPUTS[model][0], self.peers[model]
        states, weights = peer.insides(peer.windows(item)[0])
        for layer in 1, -1:
            ours = client.embed(item, model=model, level="token", layer=layer, max_windows=1).vectors
            yield f"{model}: hidden states of layer {layer}", np.abs(ours - states[layer]).max(), 1e-3
        yield f"{model}: attention weights", np.abs(client.attend(item, model=model).weights - weights).max(), 1e-4

    def attributions(self, client: Client, model: str) -> Iterator[Finding]:
        """The pairs are sent together, so that rows of different lengths share passes."""
        peer = self.peers[model]

        def worst_error(references: list[np.ndarray], **options: object) -> float:
            def error(item: Input, reference: np.ndarray) -> float:
                e = client.explain(item, model=model, max_windows=1, target="red", levels=["token"], **options)
                return relative_error([token.score for token in e.tokens], reference)

            with ThreadPoolExecutor(len(references)) as callers:
                return np.max(list(callers.map(error, INPUTS[model], references)))

        def captum(steps: int, baseline: str = "mask") -> list[np.ndarray]:
            windows = (peer.windows(item)[:1] for item in INPUTS[model])
            return [peer.captum(each, 0, baseline, steps, internal_batch_size=STEPS) for each in windows]

        fixed = captum(7)
        for name in self.precisions:
            yield f"{model}: {name} scores", worst_error(fixed, steps=7, precision=name), ERROR_BOUNDS[name]
        yield f"{model}: scores from zero", worst_error(captum(7, "zero"), steps=7, baseline="zero"), 0.005
        converged = captum(2 * STEPS)
        yield f"{model}: default answers, against {2 * STEPS} steps", worst_error(converged), 0.02
        yield f"{model}: 32 secant intervals, against those", worst_error(converged, rule="secant", steps=32), 0.03

    def memory_growth(self, client: Client) -> Finding:
        """Each size has a CUDA graph of its own, and they must all share the largest one's memory."""
        explain = partial(client.explain, PAGE, model="markuplm", max_windows=1)
        explain(steps=64)
        free_before, _ = torch.cuda.mem_get_info(self.device)
        for steps in range(1, 64, 2):
            explain(steps=steps, precision=self.precisions[steps // 2 % len(self.precisions)])
        return "GB taken by passes of 32 more sizes", (free_before - torch.cuda.mem_get_info(self.device)[0]) / 1e9, 2

    def time_a_window(self, client: Client) -> None:
        peer = self.peers["markuplm"]
        captum = partial(peer.captum, peer.windows(PAGE)[:1], 0, steps=STEPS)
        explain = partial(client.explain, PAGE, model="markuplm", max_windows=1)
        contenders = {
            "Captum, float32": captum,
            "Captum, bfloat16 autocast": torch.autocast(self.device.type, torch.bfloat16)(captum),
            **{f"igserve, {name}": partial(explain, steps=STEPS, precision=name) for name in self.precisions},
            f"igserve, defaults ({explain().evaluations} evaluations)": explain,
            "igserve, secant rule": partial(explain, rule="secant"),
        }
        if not self.is_rehearsal:
            time_in_turns(contenders, rounds=1)
        seconds = time_in_turns(contenders, rounds=1 if self.is_rehearsal else 9)
        print_timings(f"{STEPS} steps of a 512-token window on {self.device}", seconds, "Captum, float32")

    def time_pairs(self, client: Client) -> None:
        halves = [name for name in self.precisions if name.endswith("16")]
        fixed = {
            f"Explain, {STEPS} steps, {name}": {"steps": STEPS, "precision": name} for name in ("float32", *halves)
        }
        print(f"\n| Pairs a second | 1 caller | {CALLERS} callers |\n|---|---|---|")
        for name, options in (fixed | {"Explain, defaults": {}, "Secant": {"rule": "secant"}, "Predict": {}}).items():
            make = calls.predict if name == "Predict" else calls.explain
            rate = partial(
                calls_per_second, client.address, [make(pair, {"model": "bert"} | options) for pair in PAIRS]
            )
            rates = []
            for callers, seconds in ((1, 0.01), (4, 0.01)) if self.is_rehearsal else ((1, 1), (CALLERS, 3)):
                rate(callers, seconds)  # makes the graphs
                rates.append(f"{rate(callers, seconds):.0f}")
            print(f"| {name} | {' | '.join(rates)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run the same steps on the CPU, with tiny models")
    rehearse = parser.parse_args().rehearse
    if not rehearse and not torch.cuda.is_available():
        sys.exit("gpu-check: Torch sees no GPU; ARGS=--rehearse runs the same steps on the CPU")
    transformers.logging.disable_progress_bar()
    print(f"{'a rehearsal on the CPU' if rehearse else torch.cuda.get_device_name()}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        report(Check(choose_device("cpu" if rehearse else "cuda"), Path(folder)).findings())


if __name__ == "__main__":
    main()
