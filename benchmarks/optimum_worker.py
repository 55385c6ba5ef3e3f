"""Runs in Optimum's environment, which has no igserve. It answers each line of JSON on its input with another."""

import json
import os
import sys
from functools import cache
from pathlib import Path

import onnxruntime
import torch
import transformers
from optimum import onnxruntime as optimum

TASKS = {"logits": optimum.ORTModelForSequenceClassification, "last_hidden_state": optimum.ORTModelForFeatureExtraction}


def optimise(checkpoint: str, output: str, out: str) -> None:
    """Optimum's own export, with its usual O2 fusions."""
    exported = TASKS[output].from_pretrained(checkpoint, export=True)  # its files last only as long as it does
    optimizer = optimum.ORTOptimizer.from_pretrained(exported)
    optimizer.optimize(optimum.AutoOptimizationConfig.O2(), Path(out), file_suffix="")
    transformers.AutoTokenizer.from_pretrained(checkpoint).save_pretrained(out)


@cache
def load(folder: str, output: str) -> tuple:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    model = TASKS[output].from_pretrained(folder, file_name="model.onnx", session_options=options)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def run(folder: str, output: str, pairs: list[list[str]], batch_size: int = 1) -> list:
    """Gives the first three numbers of each output: all of a classifier's."""
    model, tokenizer = load(folder, output)
    rows = []
    for first in range(0, len(pairs), batch_size):
        inputs = tokenizer(*zip(*pairs[first : first + batch_size], strict=True), padding=True, return_tensors="np")
        rows += [row.flat[:3].tolist() for row in model(**inputs)[output]]
    return rows


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Optimum prints
    transformers.logging.set_verbosity_error()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps({"optimise": optimise, "run": run}[name](*arguments)), file=answers, flush=True)
