"""The commands that ask a server: predict, attend, embed, inspect and models. `explain` has its own file."""

import argparse

from igserve.cli import answers, flags, views
from igserve.cli.answers import Answers, answer_each
from igserve.cli.bulk import ShowProgress
from igserve.cli.flags import options_of
from igserve.cli.items import Item
from igserve.cli.parser import Parser
from igserve.cli.terminal import show_json
from igserve.client import Attention, Client, Comparison, Embedding, Inspection, Page, Prediction, enums
from igserve.client.errors import invalid
from igserve.v1 import explainer_pb2 as pb

_SHORT_CALLS_AT_ONCE = 32  # enough to fill the server's passes
_LONG_CALLS_AT_ONCE = 4  # each fills them alone, and has a large answer


def add_predict_arguments(parser: Parser) -> None:
    answers.add_arguments(parser, _SHORT_CALLS_AT_ONCE)
    flags.add_task_flags(parser)


def predict(arguments: argparse.Namespace) -> int:
    def ask(client: Client, item: Item, _: ShowProgress) -> Prediction:
        return client.predict(item.load(), **flags.prediction_options_of(arguments))

    return answer_each(arguments, ask, views.show_prediction)


def add_attend_arguments(parser: Parser) -> None:
    answers.add_arguments(parser, _LONG_CALLS_AT_ONCE)
    parser.add_argument("--layers", type=flags.numbers, metavar="0,1,...", help="from 0 (default: all)")
    parser.add_argument("--heads", type=flags.numbers, metavar="0,1,...", help="from 0 (default: all)")
    parser.add_argument("--average-heads", action="store_true", help="give the heads' mean")
    parser.add_argument("--level", choices=("token", "word", "sentence", "node"), help="default: token")
    parser.add_argument("--window", type=int, metavar="N", help="of a page or a long text, from 0 (default: 0)")


def attend(arguments: argparse.Namespace) -> int:
    def ask(client: Client, item: Item, _: ShowProgress) -> Attention:
        return client.attend(
            item.load(),
            layers=arguments.layers,
            heads=arguments.heads,
            average_heads=arguments.average_heads,
            level=arguments.level,
            window=arguments.window,
            **options_of(arguments),
        )

    return answer_each(arguments, ask, views.show_attention)


def add_embed_arguments(parser: Parser) -> None:
    answers.add_arguments(parser, _SHORT_CALLS_AT_ONCE)
    parser.add_argument("--level", choices=enums.names(pb.Level).values(), help="default: node for pages, else word")
    parser.add_argument("--layer", type=int, metavar="N", help="0 is the embedding layer (default: the last)")
    parser.add_argument(
        "--pooling",
        choices=enums.names(pb.Pooling).values(),
        help="of a unit's tokens (default: the model's own, or mean)",
    )
    parser.add_argument("--word", help="compare this word's vectors across the inputs")


def embed(arguments: argparse.Namespace) -> int:
    """Single words and whole inputs are compared across the inputs. Other units are compared within each."""
    word, level = arguments.word, arguments.level or ("word" if arguments.word else None)

    def ask(client: Client, item: Item, _: ShowProgress) -> Embedding:
        embedding = client.embed(
            item.load(), level=level, layer=arguments.layer, pooling=arguments.pooling, **options_of(arguments)
        )
        if word and not embedding.find(word):
            raise invalid(f"no {embedding.level} is {word!r}")
        return embedding

    if not word and level != "input":
        return answer_each(arguments, ask, views.show_similarities)
    with Answers.opened(arguments) as given:
        kept = []
        for item, embedding in given.of(ask):
            if arguments.json:
                given.show_json(item.id, embedding)
            kept.append(
                Comparison.of([embedding], word, names=[(not item.source and item.cells.get("text")) or str(item.id)])
            )
        if kept:
            comparison = Comparison.of(kept)
            given.add_to_report(comparison, None)
            if not arguments.json:
                views.show_similarities(comparison)
    return given.status


def add_inspect_arguments(parser: Parser) -> None:
    answers.add_arguments(parser, _LONG_CALLS_AT_ONCE)
    parser.add_argument("--levels", type=lambda names: names.split(","), help="any of token,word,sentence,node")


def inspect(arguments: argparse.Namespace) -> int:
    def ask(client: Client, item: Item, _: ShowProgress) -> Inspection:
        loaded = item.load()
        main_level = "node" if isinstance(loaded, Page) else "token"
        levels = arguments.levels or (None if arguments.json else [main_level])
        return client.inspect(loaded, levels=levels, markup=bool(arguments.report), **options_of(arguments))

    return answer_each(arguments, ask, views.show_inspection)


def models(arguments: argparse.Namespace) -> int:
    with flags.connected(arguments) as client:
        served, limits = client.models_and_limits(timeout=arguments.timeout)
    if arguments.json:
        for model in served:
            show_json(model)
    else:
        views.show_models(served, limits)
    return 0
