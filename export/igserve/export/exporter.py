"""The export, step by step."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from igserve.export import samples
from igserve.export.checkpoint import load_checkpoint
from igserve.export.description import Policy, describe, policy_in_force, reader_of
from igserve.export.encoders import encoder_of
from igserve.export.graphs import Graphs
from igserve.export.interchange import write_interchange
from igserve.export.loading import Overrides
from igserve.export.oracle import Oracle
from igserve.export.parity import Parity, check_inputs
from igserve.export.sentence_model import load_sentence_model
from igserve.export.staging import naming_write_failures, staged
from igserve.export.tokenizer import marker_tokens, serving_json
from igserve.runtime.bundle.files import TOKENIZER, seal
from igserve.runtime.bundle.manifest import Manifest
from igserve.v1 import explainer_pb2 as pb

log = logging.getLogger(__name__)

_SAMPLES_SHOWN = 8


class Exported(NamedTuple):
    manifest: Manifest
    predictions: dict[str, pb.Prediction]  # of a few inputs, by their first windows
    markers: list[str]
    unserved_head: str | None
    notes: list[str]  # on the graphs, and on the secant rule


def export(
    source: str,
    out: Path,
    *,
    base: str | None = None,
    labels: Sequence[str] = (),
    policy: Policy | None = None,
    overrides: Overrides | None = None,
    checks: Sequence[samples.Sample] = (),
    with_graphs: bool = True,
) -> Exported:
    overrides = overrides or Overrides()
    with naming_write_failures(out), staged(out) as folder:
        log.info("loading %s", source)
        checkpoint = load_checkpoint(source, base, labels, overrides)
        policy = policy_in_force(checkpoint.model.config, policy or Policy())
        encoder = encoder_of(checkpoint)
        if sentence := load_sentence_model(source, checkpoint, overrides):
            policy = replace(policy, max_length=policy.max_length or sentence.max_length)
            sentence.save(folder)
        manifest = replace(describe(checkpoint, encoder, policy), sentence=sentence.steps if sentence else None)
        markers = marker_tokens(checkpoint.tokenizer)

        log.info("checking inputs against transformers")
        reader, oracle = reader_of(checkpoint, manifest), Oracle(checkpoint, overrides, policy, manifest.inputs)
        readable = [*samples.readable(manifest), *checks]
        awkward = samples.awkward(markers, manifest.inputs)
        checked = [check_inputs(reader, oracle, sample) for sample in [*readable, *awkward]]

        log.info("checking outputs and gradients against transformers")
        (folder / TOKENIZER).write_text(serving_json(checkpoint.tokenizer), "utf-8")
        encoder.save(folder)
        parity = Parity(folder, manifest, [case for cases in checked for case in cases])
        differences, notes = {"torch": parity.of_backend("torch")}, []
        if manifest.labels:
            differences["gradients"] = parity.of_gradients(oracle)
            shortfall, refusal = parity.of_secants()
            differences |= {"secants": shortfall} if shortfall else {}
            notes += [f"{refusal[0].upper()}{refusal[1:]}."] if refusal else []

        graphs = Graphs(folder, manifest, parity.of_backend)
        if with_graphs:
            log.info("writing graphs, and checking them")
            graphs.write(*encoder.entry_points())
        if "onnx" in graphs.parity and manifest.labels and not manifest.inputs.pages:
            write_interchange(folder, checkpoint, manifest.inputs)
        predictions = dict(parity.predictions(readable[:_SAMPLES_SHOWN])) if manifest.labels else {}
        manifest = seal(folder, replace(manifest, fusions=graphs.fusions, parity=graphs.parity | differences))

    return Exported(manifest, predictions, markers, checkpoint.unserved_head, graphs.notes + notes)
