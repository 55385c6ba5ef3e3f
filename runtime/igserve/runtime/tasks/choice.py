"""A call's task."""

from dataclasses import replace

import numpy as np

from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs.window import Readout, Window
from igserve.runtime.tasks.task import Task
from igserve.runtime.tasks.token_labels import TokenLabels
from igserve.runtime.tasks.zero_shot import ZeroShot
from igserve.v1 import explainer_pb2 as pb


def task_for(manifest: Manifest, options: pb.TaskOptions, input_count: int, span: int | None = None) -> Task:
    labels_tokens = manifest.task == "token_labels"
    if span is not None and not labels_tokens:
        raise InvalidInputError(f"span is for models that label tokens, and this one's task is {manifest.task}")
    if options.candidates and labels_tokens:
        raise InvalidInputError("candidates need an NLI model, and this one labels tokens")
    if options.candidates:
        return ZeroShot(manifest, options, input_count)
    if options.template:
        raise InvalidInputError("a template goes with candidates")
    return TokenLabels(manifest, options, span) if labels_tokens else Task(manifest, options)


def with_one_row_of_logits(window: Window, manifest: Manifest) -> Window:
    """For a warm-up or a check. A model that labels tokens gives those of the window's second token."""
    readout = Readout(np.array([1]), np.arange(len(manifest.labels))[None])
    return replace(window, readout=readout) if manifest.task == "token_labels" else window
