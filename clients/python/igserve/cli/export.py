"""`igserve export`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from igserve.cli import flags, folders, items
from igserve.cli.errors import CommandError, using_runtime
from igserve.cli.parser import Parser
from igserve.cli.tasks import TASKS
from igserve.cli.terminal import excerpt, show, show_table
from igserve.client import IgserveError, Prediction
from igserve.client.decoding import decode
from igserve.client.inputs import to_message
from igserve.tags import OUTSIDE
from igserve.v1 import explainer_pb2 as pb

if TYPE_CHECKING:
    from igserve.export.exporter import Exported

DEFAULT_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("source", nargs="?", default=DEFAULT_MODEL, help="a hub name, a folder, or a bare state dict")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: bundles/NAME")
    parser.add_argument("--labels", metavar="A,B,C", help="the outputs' names, in order")
    parser.add_argument(
        "--base", metavar="NAME", help="the model to take the tokenizer, and a state dict's shape, from"
    )
    parser.add_argument("--task", choices=TASKS, help="what the outputs mean (default: as the checkpoint says)")
    parser.add_argument("--threshold", type=float, metavar="P", help="that a multi-label model's labels must pass")
    parser.add_argument(
        "--span-unit", choices=("word", "node"), help="what a model that labels tokens tags (default for pages: node)"
    )
    parser.add_argument("--check", nargs="+", default=[], type=Path, metavar="FILE", help="pages, JSON Lines or CSV")
    parser.add_argument("--nodes", choices=("all", "visible"), help="which text of a page the model reads")
    parser.add_argument("--max-length", type=flags.count, metavar="N", help="tokens in a window")
    parser.add_argument(
        "--max-windows", type=flags.count, metavar="N", help="windows of an input to read (default: all)"
    )
    parser.add_argument(
        "--no-graphs", action="store_true", help="leave out ONNX and TorchScript, for a third of the size"
    )
    flags.add_reading_flags(parser)
    flags.add_checkpoint_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    source = Path(arguments.source)
    out = arguments.out or Path("bundles", source.stem if source.is_file() else source.resolve().name)
    labels = [label.strip() for label in arguments.labels.split(",")] if arguments.labels else []
    checks = [check for path in arguments.check for check in _read_checks(path, arguments)]
    with using_runtime("export"):
        from igserve.export.checkpoint import quieten_transformers
        from igserve.export.description import Policy
        from igserve.export.exporter import export
        from igserve.export.loading import Overrides
        from igserve.export.samples import Sample

        quieten_transformers()
        a = arguments
        policy = Policy(a.nodes, a.max_length, a.max_windows, a.truncation_side, a.task, a.threshold, a.span_unit)
        overrides = Overrides(arguments.tokenizer_from, arguments.token_types, arguments.ignore_custom)
        samples = [Sample(*check) for check in checks]
        exported = export(
            arguments.source,
            out,
            base=arguments.base,
            labels=labels,
            policy=policy,
            overrides=overrides,
            checks=samples,
            with_graphs=not arguments.no_graphs,
        )
    _show_summary(exported, out)
    return 0


def _read_checks(path: Path, a: argparse.Namespace) -> list[tuple[str, pb.Input]]:
    checks = []
    is_page = folders.is_page_file(path)
    for item in [items.from_page_file(path, a.charset)] if is_page else items.RowItems(path, flags.format_of(a)):
        try:
            checks.append((str(item.id), to_message(item.load())))
        except (CommandError, IgserveError) as error:
            raise CommandError(f"cannot check {item.id}: {error}") from error
    return checks


def _show_summary(exported: "Exported", out: Path) -> None:
    manifest, pages = exported.manifest, exported.manifest.inputs.pages
    types = "with" if manifest.inputs.special.second_type else "without"
    policy = f"texts and pairs, {types} token types: truncation_side={manifest.inputs.truncation_side}"
    if pages:
        policy = f"pages: nodes={pages.nodes}, max_windows={pages.max_windows or 'all'}"
    differences = ", ".join(f"{name} {size:.1e}" for name, size in manifest.parity.items() if name != "secants")
    fusions = ", ".join(f"{number} {operator}" for operator, number in manifest.fusions.items())
    show(
        f"Wrote {out}: {manifest.family}, {manifest.architecture.layers} layers",
        f"Reads {policy}, max_length={manifest.inputs.max_length}",
        *[f"Fused {fusions}"] * bool(fusions),
        *exported.notes,
        f"Differs from transformers by at most: {differences}",
    )
    if exported.markers:
        show(f"Keeps these markers as single tokens: {excerpt(' '.join(exported.markers), 80)}")
    if exported.unserved_head:
        show(f"Its {exported.unserved_head} head cannot be served, and is left out.")
    if steps := manifest.sentence:
        named = " and ".join(steps.poolings) + " pooling", *steps.after_pooling
        show(f"With --level input, it embeds as sentence-transformers does: {', '.join(named)}.")
    if not manifest.labels:
        show("The checkpoint has no classifier: fine-tune it before you predict or explain.")
        return
    unnamed = "; name them with --labels" if manifest.labels[:2] == ("LABEL_0", "LABEL_1") else ""
    task = str(manifest.task)
    if task == "token_labels":
        task += f", for each {manifest.span_unit}"
        unnamed = "" if OUTSIDE in manifest.labels else f"; with --labels, name {OUTSIDE} the one that marks no span"
    show(f"Task: {task}", f"Labels, in order: {', '.join(manifest.labels)}{unnamed}", "")
    rows = [(_answer(decode(Prediction, each)), excerpt(name, 90)) for name, each in exported.predictions.items()]
    show_table(("prediction", "sample"), rows)


def _answer(prediction: Prediction) -> str:
    return excerpt(", ".join(f"{span.label} {span.quoted()}" for span in prediction.spans), 70) or prediction.answer()
