"""`igserve finetune`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from igserve.cli import flags, hints
from igserve.cli.errors import CommandError, using_runtime
from igserve.cli.labels import LabelledData, Meanings
from igserve.cli.parser import Parser
from igserve.cli.progress import ProgressBar
from igserve.cli.tasks import TASKS
from igserve.cli.terminal import complain, excerpt, show
from igserve.cli.views import left_out
from igserve.client import Coverage, IgserveError
from igserve.client.decoding import decode
from igserve.client.inputs import to_message
from igserve.client.true_spans import TrueSpans

if TYPE_CHECKING:
    from igserve.export.finetuning.base import Base
    from igserve.export.finetuning.corpus import Corpus

_PAGE_BATCH, _TEXT_BATCH = 8, 32  # a base model needs about 0.6 GB for each full window
_LABELS_WIDTH = 200
_MOST_UNKNOWN = 0.05


def add_arguments(parser: Parser) -> None:
    add, count = parser.add_argument, flags.count
    add("--base", required=True, metavar="NAME", help="a hub name or a folder, with or without a classifier")
    add("--train", required=True, type=Path, metavar="PATH", help="JSON Lines, CSV or TSV, or a folder for each label")
    dev = parser.add_mutually_exclusive_group().add_argument
    dev("--dev", type=Path, metavar="PATH", help="the epoch that does best on this is kept (default: the last)")
    dev("--dev-share", type=_share, metavar="SHARE", help="of the training inputs, to split off as the dev set")
    add("--task", choices=TASKS, help="default: as the labels suggest")
    add("--out", required=True, type=Path, metavar="DIR", help="the same command resumes a run that was stopped")
    add("--epochs", type=count, default=3, metavar="N", help="default: %(default)s")
    add("--batch-size", type=count, metavar="N", help=f"default: {_PAGE_BATCH} for pages, and else {_TEXT_BATCH}")
    add("--learning-rate", type=flags.positive, default=5e-5, metavar="RATE", help="default: %(default)s")
    add(
        "--windows-per-page",
        type=count,
        default=4,
        metavar="N",
        help="or long text, drawn for each epoch (default: %(default)s)",
    )
    add("--nodes", choices=("all", "visible"), help="which text of a page the model reads (default: visible)")
    add("--max-length", type=count, metavar="N", help="tokens in a window (default: the model's)")
    add("--seed", type=_seed, default=0, metavar="N", help="default: %(default)s")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--literal-labels", action="store_true", help="labels such as -1, 1.5 and a,b are classes too")
    flags.add_label_flags(parser)
    flags.add_reading_flags(parser)
    flags.add_checkpoint_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    a = arguments
    training = LabelledData(a.train, flags.format_of(a), a.label_columns, a.tags)
    dev = LabelledData(a.dev, flags.format_of(a), a.label_columns, a.tags) if a.dev else None
    task = a.task or ("single_label" if a.literal_labels else training.likely_task())
    with using_runtime("finetune"):
        from igserve.export.checkpoint import quieten_transformers
        from igserve.export.description import Policy
        from igserve.export.finetuning.base import Base
        from igserve.export.finetuning.corpus import split
        from igserve.export.finetuning.objectives import OBJECTIVES
        from igserve.export.finetuning.training import Recipe, train
        from igserve.export.finetuning.workspace import Workspace
        from igserve.export.loading import Overrides

        quieten_transformers()
        workspace = Workspace(a.out)
        policy = Policy(a.nodes, a.max_length, truncation_side=a.truncation_side)
        overrides = Overrides(a.tokenizer_from, a.token_types, a.ignore_custom)
        base = Base(a.base, policy, a.seed, overrides, labels_tokens=task == "token_labels")
        show(f"Task: {task}{'' if a.task else ', as the labels suggest; --task names another'}")
        meanings_of = TASKS[task].meanings_to_learn
        corpus = _read(
            training, meanings_of(training, base.labels if base.task == task else (), a.literal_labels), base
        )
        examples, dev_examples = corpus.examples, []
        if dev:
            dev_examples = _read(
                dev, meanings_of(dev, training.declared or corpus.label_counts(), False), base
            ).examples
        elif a.dev_share:
            examples, dev_examples = split(examples, a.dev_share, a.seed)
            show(f"  {len(dev_examples):,} are split off as the dev set.")
        batch_size = a.batch_size or (_PAGE_BATCH if base.reads_pages else _TEXT_BATCH)
        recipe = Recipe(a.epochs, batch_size, a.learning_rate, a.windows_per_page, a.seed)
        objective = OBJECTIVES[task]([example.label for example in examples])
        objective.counts.update(dict.fromkeys(training.declared, 0))
        trained = train(base, objective, examples, dev_examples, recipe, workspace, a.device)
    show(
        f"Wrote {a.out}: epoch {trained.epoch} of {a.epochs}, with {trained.result}",
        f"Labels, in order: {', '.join(trained.labels)}",
        f"Next: {hints.command('export', hints.path(a.out))}",
    )
    if trained.warning:
        complain(f"{trained.warning}; check the labels and the base, or train for more --epochs")
    return 0


def _read(data: LabelledData, meanings: Meanings, base: "Base") -> "Corpus":
    """A bad input gets a complaint, and the rest go on."""
    from igserve.export.finetuning.corpus import Corpus
    from igserve.export.finetuning.labels import classes_in
    from igserve.runtime.errors import RefusalError

    if (kind := "pages" if base.reads_pages else "texts") not in data.kinds:
        raise CommandError(f"{base.source} reads {kind}, and {data.path} has none")
    corpus, (count, unlabelled) = Corpus(base.reader), data.counts(meanings)
    not_found = 0
    with ProgressBar("Reading", count) as bar:
        for item in data.labelled(meanings):
            try:
                loaded, label = item.load_labelled()
                item.note_decoding(decode(Coverage, corpus.add(to_message(loaded), meaning := meanings[label])))
                if isinstance(meaning, TrueSpans):
                    missing = meaning.missing_from({*classes_in(corpus.examples[-1].label)})
                    for value in missing:
                        complain(f"{item.id}: could not find {excerpt(value, _LABELS_WIDTH)}")
                    not_found += len(missing)
            except (CommandError, IgserveError, RefusalError) as error:
                complain(f"{item.id}: {error}")
            bar.advance(1)
    if not (read := len(corpus.examples)):
        raise CommandError(f"none of the inputs in {data.path} could be read")
    labels = ", ".join(f"{number:,} {label}" for label, number in corpus.label_counts().items()) or "no classes"
    show(f"{data.path}: {read:,} inputs ({excerpt(labels, _LABELS_WIDTH)}){left_out(unlabelled, count - read)}")
    if not_found:
        show(f"  {not_found:,} values could not be found in their inputs, which train as if they had none.")
    _show_fit(corpus, base)
    if (unknown := corpus.share_of(base.unknown_token)) > _MOST_UNKNOWN:
        complain(f"{unknown:.0%} of the tokens are unknown to the tokenizer; choose a --base made for this language")
    return corpus


def _show_fit(corpus: "Corpus", base: "Base") -> None:
    window = f"one window of {base.reader.format.max_length} tokens"
    if not corpus.inputs_past_one_window:
        show(f"  All fit {window}.")
        return
    has_windows = any(example.windows[1:] for example in corpus.examples)
    fate = "lie in later windows, which are used too" if has_windows else "are cut"
    share = corpus.tokens_past_one_window / corpus.tokens
    show(f"  {corpus.inputs_past_one_window:,} do not fit {window}: {share:.1%} of all tokens {fate}.")


def _share(text: str) -> float:
    if (share := flags.positive(text)) >= 1:
        raise argparse.ArgumentTypeError("it is a share under 1, such as 0.1")
    return share


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**32 - 1}")
    return int(text)
