import argparse
import hashlib
import json
import time
from pathlib import Path

import transformers

from benchmarks import faithfulness
from benchmarks.data import DEBERTA, Workbench
from benchmarks.faithfulness.case import Case
from benchmarks.faithfulness.methods import METHODS
from benchmarks.faithfulness.report import Result, Results, plot, table
from benchmarks.peers import Peer
from benchmarks.server import running_server
from igserve.cli.export import DEFAULT_MODEL
from igserve.client import Client

PAGE_MODEL = "markuplm-pages"
MODELS = "bert-nli", DEFAULT_MODEL, DEBERTA, PAGE_MODEL
_SEED = 13


def measure(bench: Workbench, name: str, count: int) -> Results:
    """Each result is a file, so that a run that is stopped goes on where it was."""
    is_page, results = name == PAGE_MODEL, {method: [] for method in METHODS}
    inputs = (bench.pages if is_page else bench.pairs)("test", count, _SEED)
    peer = Peer(bench.checkpoint(name))
    with running_server(bench.bundle(name), "--device", "cpu") as server, Client(server.address) as client:
        for index, item in enumerate(inputs):
            case, digest = None, hashlib.sha256(repr(item).encode()).hexdigest()[:16]
            for method, (scores_of, most_pairs, most_pages) in METHODS.items():
                if index >= ((most_pages if is_page else most_pairs) or count):
                    continue
                if not (file := bench.work / "faithfulness" / Path(name).name / method / f"{digest}.json").exists():
                    case = case or Case(client, peer, item)
                    started = time.perf_counter()
                    scores, seconds = scores_of(case), time.perf_counter() - started
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(json.dumps(Result(*case.falls(scores), seconds)))
                results[method].append(Result(*json.loads(file.read_text())))
    return results


parser = argparse.ArgumentParser(description=faithfulness.__doc__)
Workbench.add_arguments(parser)
parser.add_argument("--pairs", type=int, default=200, help="for each of three models (default: %(default)s)")
parser.add_argument("--pages", type=int, default=60, help="default: %(default)s")
parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
arguments = parser.parse_args()
transformers.logging.disable_progress_bar()
bench, sets = Workbench.from_arguments(arguments), {}
if (kept := bench.work / "faithfulness").exists():
    print(f"Going on from the results in {kept}; delete that folder to measure again.")
for name in arguments.only:
    sets[Path(name).name] = results = measure(bench, name, arguments.pages if name == PAGE_MODEL else arguments.pairs)
    print(f"\n{name}\n\n{table(results)}", flush=True)
plot(sets, file := bench.work / "faithfulness.png")
print(f"\nThe plot: {file}")
