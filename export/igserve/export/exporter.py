"""The export, step by step."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from safetensors.torch import save_file

from igserve.export import samples
from igserve.export.checkpoint import load_checkpoint
from igserve.export.description import Policy, describe, policy_in_force, reader_of
from igserve.export.families import weights_of
from igserve.export.graphs import write_graphs
from igserve.export.interchange import write_interchange
from igserve.export.loading import Overrides
from igserve.export.oracle import Oracle
from igserve.export.parity import check_graphs, check_inputs
from igserve.export.staging import naming_write_failures, staged
from igserve.export.tokenizer import marker_tokens, serving_json
from igserve.runtime.bundle.files import TOKENIZER, WEIGHTS, seal
from igserve.runtime.bundle.manifest import Manifest

log = logging.getLogger(__name__)

_SAMPLES_SHOWN = 8


class Exported(NamedTuple):
    manifest: Manifest
    predictions: dict[str, str]  # a few inputs' labels, by their first windows
    markers: list[str]
    unserved_head: str | None


def export(
    source: str,
    out: Path,
    *,
    base: str | None = None,
    labels: Sequence[str] = (),
    policy: Policy | None = None,
    overrides: Overrides | None = None,
    checks: Sequence[samples.Sample] = (),
) -> Exported:
    overrides = overrides or Overrides()
    with naming_write_failures(out), staged(out) as folder:
        log.info("loading %s", source)
        checkpoint = load_checkpoint(source, base, labels, overrides)
        policy = policy_in_force(checkpoint.model.config, policy or Policy())
        manifest, markers = describe(checkpoint, policy), marker_tokens(checkpoint.tokenizer)

        log.info("checking inputs against transformers")
        reader, oracle = reader_of(checkpoint, manifest), Oracle(checkpoint, overrides, policy, manifest.inputs)
        readable = [*(samples.PAGES if manifest.inputs.pages else samples.TEXTS), *checks]
        awkward = samples.awkward(markers, manifest.inputs)
        checked = [check_inputs(reader, oracle, sample) for sample in [*readable, *awkward]]

        log.info("writing graphs")
        weights = weights_of(checkpoint.model, has_head=bool(manifest.labels))
        (folder / TOKENIZER).write_text(serving_json(checkpoint.tokenizer), "utf-8")
        save_file(weights, folder / WEIGHTS)
        fusions = write_graphs(folder, manifest, weights)
        if manifest.labels and not manifest.inputs.pages:
            write_interchange(folder, checkpoint, manifest.inputs)

        log.info("checking graphs against transformers")
        parity = check_graphs(folder, manifest, [case for cases in checked for case in cases])
        manifest = seal(folder, replace(manifest, fusions=fusions, parity=parity))

    shown = [cases[0] for cases in checked[: min(len(readable), _SAMPLES_SHOWN)] if manifest.labels]
    predictions = {case.name: manifest.labels[int(case.logits.argmax())] for case in shown}
    return Exported(manifest, predictions, markers, checkpoint.unserved_head)
