"""`make gpu-check`: the server on a GPU, against the CPU and beside Captum. Offline, on random weights."""

import argparse
import random
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.data import random_page
from benchmarks.parity import Finding, report
from benchmarks.peers import Peer, relative_error
from benchmarks.server import running_server
from benchmarks.synthetic import BASE, TINY, save_checkpoint
from benchmarks.timing import print_timings, time_in_turns
from igserve.client import Client
from igserve.export.exporter import export
from igserve.runtime.backends import onnx
from igserve.runtime.backends.device import GPU_TOKEN_BUDGET, choose_device, has_precision

STEPS = 50
CPU_STEPS = 6  # a CPU takes about a second for each
ERROR_BOUNDS = {"float32": 0.005, "mixed": 0.02, "float16": 0.05, "bfloat16": 0.15}
PAGE = random_page(random.Random(0))


def scores(client: Client, steps: int, precision: str) -> list[float]:
    e = client.explain(PAGE, max_windows=1, steps=steps, precision=precision, target="red", levels=["token"])
    return [token.score for token in e.tokens]


def findings(device: torch.device, size: dict[str, object], folder: Path) -> Iterator[Finding]:
    checkpoint, bundle = save_checkpoint(folder / "checkpoint", "markuplm", size), folder / "pages"
    export(str(checkpoint), bundle)
    with running_server(bundle, "--device", "cpu") as server, Client(server.address) as client:
        cpu_logits, cpu_scores = client.predict(PAGE).logits, scores(client, CPU_STEPS, "float32")

    flags = ["--device", str(device), *(["--pass-tokens", str(GPU_TOKEN_BUDGET)] if device.type == "cpu" else [])]
    if not onnx.runs_on(device):
        print("not checked: ONNX Runtime, whose CUDA provider is not installed")
    for backend in ["onnx"] * onnx.runs_on(device) + ["torchscript", "torch"]:
        with running_server(bundle, *flags, "--backend", backend) as server, Client(server.address) as client:
            difference = np.abs(np.subtract(client.predict(PAGE).logits, cpu_logits)).max()
        yield f"logits on {backend}, against the CPU", difference, 1e-3

    precisions = [name for name in ERROR_BOUNDS if has_precision(device, getattr(torch, name, torch.bfloat16))]
    with running_server(bundle, *flags) as server, Client(server.address) as client:
        yield "passes for 50 steps of 512 tokens", client.explain(PAGE, max_windows=1, steps=STEPS).passes, 1
        for name in precisions:
            error = relative_error(scores(client, CPU_STEPS, name), cpu_scores)
            yield f"{name} scores, against the CPU", error, ERROR_BOUNDS[name]

        default = client.explain(PAGE, max_windows=1, target="red", levels=["token"])
        error = relative_error([token.score for token in default.tokens], scores(client, 4 * STEPS, "float32"))
        yield f"the default answer ({default.passes} passes), against {4 * STEPS} steps", error, default.tolerance

        peer = Peer(checkpoint, str(device))
        captum = partial(peer.captum, peer.windows(PAGE)[:1], 0, steps=STEPS)
        yield "float32 scores, against Captum", relative_error(scores(client, STEPS, "float32"), captum()), 0.005
        explain = partial(client.explain, PAGE, max_windows=1, steps=STEPS)
        contenders = {"Captum": captum} | {f"igserve, {name}": partial(explain, precision=name) for name in precisions}
        contenders["igserve, defaults (adaptive)"] = partial(client.explain, PAGE, max_windows=1)
        time_in_turns(contenders, rounds=1)
        print_timings(f"{STEPS} steps of a 512-token window on {device}", time_in_turns(contenders, 5), "Captum")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run the same steps on the CPU, with a tiny model")
    rehearse = parser.parse_args().rehearse
    if not rehearse and not torch.cuda.is_available():
        sys.exit("gpu-check: Torch sees no GPU; ARGS=--rehearse runs the same steps on the CPU")
    transformers.logging.disable_progress_bar()
    print(f"{'a rehearsal on the CPU' if rehearse else torch.cuda.get_device_name()}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        report(findings(choose_device("cpu" if rehearse else "cuda"), TINY if rehearse else BASE, Path(folder)))


if __name__ == "__main__":
    main()
