import argparse

import torch
import transformers

from benchmarks import speed
from benchmarks.data import Workbench
from benchmarks.speed import encoders, explain, forward, parsing, secant, startup
from benchmarks.speed.effort import FULL, QUICK

PARTS = {
    "pairs": explain.pairs,
    "window": explain.window,
    "short-page": explain.short_page,
    "secant": secant.compare,
    "one-caller": forward.one_caller,
    "many-callers": forward.many_callers,
    "encoders": encoders.compare,
    "parsing": parsing.compare,
    "start-up": startup.measure,
}

parser = argparse.ArgumentParser(description=speed.__doc__)
Workbench.add_arguments(parser)
parser.add_argument("--quick", action="store_true", help="fewer inputs, steps and rounds")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
arguments = parser.parse_args()
transformers.logging.disable_progress_bar()
print(f"torch {torch.__version__}, transformers {transformers.__version__}, {torch.get_num_threads()} threads")
for part in arguments.only:
    PARTS[part](Workbench.from_arguments(arguments), QUICK if arguments.quick else FULL)
