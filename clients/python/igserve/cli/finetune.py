"""`igserve finetune`."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from igserve.cli import flags, items
from igserve.cli.errors import CommandError, using_runtime
from igserve.cli.items import Labelled
from igserve.cli.parser import Parser
from igserve.cli.progress import ProgressBar
from igserve.cli.terminal import complain, show
from igserve.cli.views import left_out
from igserve.client import IgserveError
from igserve.client.inputs import to_message

if TYPE_CHECKING:
    from igserve.export.finetuning.base import Base
    from igserve.export.finetuning.corpus import Corpus

_PAGE_BATCH, _TEXT_BATCH = 8, 32  # a base model needs about 0.6 GB for each full window


def add_arguments(parser: Parser) -> None:
    add, count = parser.add_argument, flags.count
    add("--base", required=True, metavar="NAME", help="a hub name or a folder, with or without a classifier")
    add("--train", required=True, type=Path, metavar="PATH", help="JSON Lines, CSV or TSV, or a folder for each label")
    add("--dev", type=Path, metavar="PATH", help="the epoch that does best on this is kept (default: the last)")
    add("--out", required=True, type=Path, metavar="DIR", help="the same command resumes a run that was stopped")
    add("--epochs", type=count, default=3, metavar="N", help="default: %(default)s")
    add("--batch-size", type=count, metavar="N", help=f"default: {_PAGE_BATCH} for pages, and else {_TEXT_BATCH}")
    add("--learning-rate", type=flags.positive, default=5e-5, metavar="RATE", help="default: %(default)s")
    add("--windows-per-page", type=count, default=4, metavar="N", help="drawn for each epoch (default: %(default)s)")
    add("--nodes", choices=("all", "visible"), help="which text of a page the model reads (default: visible)")
    add("--max-length", type=count, metavar="N", help="tokens in a window (default: the model's)")
    add("--seed", type=_seed, default=0, metavar="N", help="default: %(default)s")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    flags.add_charset_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    a = arguments
    training = items.labelled_in(a.train, a.charset)
    dev = items.labelled_in(a.dev, a.charset) if a.dev else None
    with using_runtime("finetune"):
        from igserve.export.checkpoint import quieten_transformers
        from igserve.export.description import Policy
        from igserve.export.finetuning.base import Base
        from igserve.export.finetuning.training import Recipe, train
        from igserve.export.finetuning.workspace import Workspace

        quieten_transformers()
        workspace = Workspace(a.out)
        base = Base(a.base, Policy(a.nodes, a.max_length), a.seed)
        spellings = {label.casefold(): label for label in base.labels}
        corpus = _read(a.train, training, base, spellings)
        dev_corpus = _read(a.dev, dev, base, spellings) if dev else None
        batch_size = a.batch_size or (_PAGE_BATCH if base.reads_pages else _TEXT_BATCH)
        recipe = Recipe(a.epochs, batch_size, a.learning_rate, a.windows_per_page, a.seed)
        trained = train(base, corpus, dev_corpus, recipe, workspace, a.device)
    score = "" if trained.accuracy is None else f", {trained.accuracy:.1%} right on the dev set"
    show(
        f"Wrote {a.out}: epoch {trained.epoch} of {a.epochs}{score}",
        f"Labels, in order: {', '.join(trained.labels)}",
        f"Next: igserve export {shlex.quote(str(a.out))}",
    )
    return 0


def _read(path: Path, data: Labelled, base: "Base", spellings: dict[str, str]) -> "Corpus":
    """A bad input gets a complaint, and the rest go on. Labels that differ only in case are one."""
    from igserve.export.finetuning.corpus import Corpus
    from igserve.runtime.errors import RefusalError

    if not any(item.is_page == base.reads_pages for item in data.items):
        raise CommandError(f"{base.source} reads {'pages' if base.reads_pages else 'texts'}, and {path} has none")
    corpus = Corpus(base.reader)
    with ProgressBar("Reading", len(data.items)) as bar:
        for item in data.items:
            try:
                loaded, label = item.load_labelled()
                corpus.add(to_message(loaded), spellings.setdefault(label.casefold(), label))
            except (CommandError, IgserveError, RefusalError) as error:
                complain(f"{item.id}: {error}")
            bar.advance(1)
    if not corpus.examples:
        raise CommandError(f"none of the inputs in {path} could be read")
    _show_corpus(path, data, corpus, base)
    return corpus


def _show_corpus(path: Path, data: Labelled, corpus: "Corpus", base: "Base") -> None:
    count, window = len(corpus.examples), f"one window of {base.reader.format.max_length} tokens"
    labels = ", ".join(f"{number:,} {label}" for label, number in corpus.label_counts().items())
    show(f"{path}: {count:,} inputs ({labels}){left_out(data.unlabelled, len(data.items) - count)}")
    if {"-1", "0"} <= corpus.label_counts().keys():
        complain(f"-1 is learnt as a label; if it marks the rows of {path} that have none, change it to -")
    if not corpus.inputs_past_one_window:
        show(f"  All fit {window}.")
        return
    fate = "lie in later windows, which are used too" if base.reads_pages else "are cut"
    share = corpus.tokens_past_one_window / corpus.tokens
    show(f"  {corpus.inputs_past_one_window:,} do not fit {window}: {share:.1%} of all tokens {fate}.")


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**32 - 1}")
    return int(text)
