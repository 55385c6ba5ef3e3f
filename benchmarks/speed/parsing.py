"""Pages to tensors, beside MarkupLMProcessor, under the policy that gives the same tensors."""

from functools import partial
from statistics import median

import transformers as hf

from benchmarks.data import Workbench
from benchmarks.server import running_server
from benchmarks.speed.effort import Effort
from benchmarks.timing import time_in_turns
from igserve.client import Client, Page
from igserve.client.inputs import to_message
from igserve.export.description import Policy
from igserve.runtime.bundle.files import TOKENIZER, Bundle
from igserve.runtime.inputs.reader import Reader
from igserve.v1 import explainer_pb2 as pb


def compare(bench: Workbench, effort: Effort) -> None:
    bundle = bench.bundle("markuplm-pages", "-all", policy=Policy(nodes="all"))
    reader = Reader((bundle / TOKENIZER).read_text("utf-8"), Bundle.open(bundle).manifest.inputs)
    tokenizer = hf.AutoTokenizer.from_pretrained(bench.checkpoint("markuplm-pages"))
    processor = hf.MarkupLMProcessor(hf.MarkupLMFeatureExtractor(), tokenizer)

    def to_tensors(page: Page) -> None:
        for window in reader.read(to_message(page), pb.ReadOptions()).windows:
            window.model_inputs()

    sets = {
        "cleaned pages": bench.pages("test", effort.pages, seed=11),
        "raw pages": bench.pages("train", effort.pages, seed=11),
        **{f"{count:,} siblings": [Page("<ul>" + "<li>An item</li>" * count)] for count in (1000, 4000)},
    }
    print("\n| Median ms | MarkupLMProcessor | igserve's reader | Inspect, through gRPC |\n|---|---|---|---|")
    with running_server(bundle, "--lazy-gradients") as server, Client(server.address) as client:
        ways = {
            "theirs": lambda page: processor(page.html, return_tensors="np", verbose=False),
            "reader": to_tensors,
            "Inspect": partial(client.inspect, levels=["node"]),
        }
        client.inspect(Page("<p>starts a parsing process</p>" * 3000))
        for name, pages in sets.items():
            timed = [time_in_turns({way: partial(ways[way], page) for way in ways}, effort.rounds) for page in pages]
            ms = [{way: 1000 * median(times) for way, times in each.items()} for each in timed]
            cells = (
                f"{median(each[way] for each in ms):.0f} ({median(each['theirs'] / each[way] for each in ms):.1f}x)"
                for way in ways
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    for count in 4000, 16_000, 64_000:
        (seconds,) = time_in_turns({"": partial(to_tensors, Page("<li>An item</li>" * count))}, effort.rounds).values()
        print(f"{count:,} siblings: {1e6 * median(seconds) / count:.0f} µs each")
