"""`make parity`: full-size models and real inputs, through a server, against transformers and Captum."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import transformers

from benchmarks.data import DEBERTA, WITH_A_NEW_HEAD, Workbench
from benchmarks.peers import Peer, relative_error
from benchmarks.server import running_server
from igserve.client import Client, Input, Page
from igserve.client.inputs import to_message
from igserve.export.description import Policy
from igserve.runtime.backends.backend import BACKENDS
from igserve.runtime.bundle.files import TOKENIZER, Bundle
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.window import ID_NAMES
from igserve.v1 import explainer_pb2 as pb

PAGE_MODEL = "markuplm-pages"
HUB_MODELS = ("cross-encoder/nli-MiniLM2-L6-H768", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
OTHER_ENCODERS = DEBERTA, *WITH_A_NEW_HEAD
MODELS = PAGE_MODEL, "bert-nli", *HUB_MODELS, *OTHER_ENCODERS

Finding = tuple[str, float, float]  # what, the measured difference, and the most allowed


def page_tensors(bench: Workbench, bundle: Path, pages: Sequence[Page]) -> Finding:
    """Token ids are those that a server reports. XPath tensors are not on the wire, and come from its reader."""
    peer = Peer(bench.checkpoint(PAGE_MODEL))
    peer.tokenizer.split_special_tokens = True  # the one deliberate difference
    reader = Reader((bundle / TOKENIZER).read_text("utf-8"), Bundle.open(bundle).manifest.inputs)
    different = 0
    with running_server(bundle) as server, Client(server.address) as client:
        for page in pages:
            theirs = peer.windows(page)
            ours = [w.model_inputs() for w in reader.read(to_message(page), pb.ReadOptions()).windows]
            tensors = dict(zip(ID_NAMES, map(np.concatenate, zip(*ours, strict=True)), strict=True))
            tensors["input_ids"] = [token.id for token in client.inspect(page, levels=["token"]).tokens]
            expected = {name: np.concatenate([window[name][0] for window in theirs]) for name in tensors}
            different += not all(np.array_equal(tensors[name], expected[name]) for name in tensors)
    return f"pages of {len(pages)} whose ids or XPath tensors differ", different, 0


def model_outputs(
    bench: Workbench, name: str, bundle: Path, inputs: Sequence[Input], explained: int
) -> Iterator[Finding]:
    peer = Peer(bench.checkpoint(name))
    windows = [peer.windows(item)[:2] for item in inputs]
    logits = [peer.logits(each) for each in windows]
    for backend in BACKENDS:
        with running_server(bundle, "--backend", backend) as server, Client(server.address) as client:
            ours = [prediction.logits for prediction in client.predict(inputs, max_windows=2)]
            yield f"{name}: logits on {backend}, {len(inputs)} inputs", np.abs(np.subtract(ours, logits)).max(), 1e-3
    with running_server(bundle) as server, Client(server.address) as client:
        errors = []
        for item, (window, *_) in zip(inputs[:explained], windows, strict=False):
            e = client.explain(item, steps=50, max_windows=1, levels=["token"])
            batch_size = max(1, 1024 // len(e.tokens))
            theirs = peer.captum([window], e.prediction.labels.index(e.target), internal_batch_size=batch_size)
            errors.append(relative_error([token.score for token in e.tokens], theirs))
        yield f"{name}: 50-step scores against Captum, worst of {explained}", max(errors), 0.005


def findings(bench: Workbench, names: Sequence[str], extra_pages: Sequence[Path]) -> Iterator[Finding]:
    for name in names:
        if name == PAGE_MODEL:
            all_nodes = bench.bundle(name, "-all", policy=Policy(nodes="all"))
            extra = [Page(file.read_text("utf-8-sig", errors="replace")) for file in extra_pages]
            yield page_tensors(bench, all_nodes, bench.pages("test", 1000 if bench.data else 5) + extra)
            yield from model_outputs(bench, name, all_nodes, bench.pages("train", 6, seed=3), explained=2)
        else:
            pairs, explained = (30, 3) if name in OTHER_ENCODERS else (100, 10)
            yield from model_outputs(bench, name, bench.bundle(name), bench.pairs("test", pairs, seed=3), explained)


def report(results: Iterator[Finding]) -> None:
    """Prints each as it comes, and exits with 1 if any is over its bound."""
    failed = False
    for what, measured, allowed in results:
        failed |= not measured <= allowed
        print(f"{'ok  ' if measured <= allowed else 'FAIL'} {what}: {measured:.2g} (at most {allowed:g})", flush=True)
    sys.exit(int(failed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    Workbench.add_arguments(parser)
    parser.add_argument("--pages", nargs="+", type=Path, default=[], help="more pages to compare, in UTF-8")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    report(findings(Workbench.from_arguments(arguments), arguments.only, arguments.pages))


if __name__ == "__main__":
    main()
