"""Encoders that run in transformers' own code, beside Captum and the transformers pipeline."""

from functools import partial

import transformers as hf

from benchmarks.data import DEBERTA, MODERNBERT, Workbench
from benchmarks.speed.effort import CALLERS, Effort
from benchmarks.speed.explain import CAPTUM, STEPS, Contest, contest_on
from benchmarks.timing import calls_per_second, print_timings, time_in_turns
from igserve.client import calls

PIPELINE = "The pipeline, once for each request"


def compare(bench: Workbench, effort: Effort) -> None:
    for name in DEBERTA, MODERNBERT:
        with contest_on(bench, name, bench.pairs("test", effort.explained_pairs // 2, seed=11)) as contest:
            contest.ours(steps=1)
            contenders = {
                CAPTUM: contest.best_captum((10, 25, 50), STEPS, 1, autocast=False),
                "igserve, float32": partial(contest.ours, steps=STEPS, precision="float32"),
            }
            print_timings(
                f"{name}: {STEPS} steps", time_in_turns(contenders, effort.rounds), CAPTUM, len(contest.inputs)
            )
            _predict(contest, bench, effort)


def _predict(contest: Contest, bench: Workbench, effort: Effort) -> None:
    """The pipeline's best is offline: it has all the pairs, sorted by length."""
    pairs = bench.pairs("test", effort.pairs // 2, seed=11)
    pipeline = hf.pipeline("text-classification", contest.peer.model, tokenizer=contest.peer.tokenizer, device="cpu")
    rows = [{"text": pair.first, "text_pair": pair.second} for pair in pairs]
    by_length = sorted(rows, key=lambda row: len(row["text"] + row["text_pair"]))
    predicts = [calls.predict(pair, {}) for pair in pairs]
    contenders = {
        PIPELINE: partial(pipeline, rows),
        f"The pipeline, offline, in sorted batches of {CALLERS}": partial(pipeline, by_length, batch_size=CALLERS),
        f"Predict, {CALLERS} callers": partial(
            calls_per_second, contest.client.address, predicts, CALLERS, 600, len(pairs)
        ),
    }
    print_timings(
        f"{contest.model.name}: {len(pairs)} pairs", time_in_turns(contenders, effort.rounds), PIPELINE, len(pairs)
    )
