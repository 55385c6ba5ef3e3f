"""How faithful a served model's explanations are."""

import random
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple, Unpack

from igserve.client.calls import PredictOptions
from igserve.client.errors import IgserveError
from igserve.client.inputs import Input, Page, Pair, Text
from igserve.client.results import Explanation, Prediction, Word
from igserve.client.sync import Client

DELETED_SHARES = (0.1, 0.2, 0.3)
_RANDOM_ORDERS = 3


class Drops(NamedTuple):
    """In the predicted label's probability, as a mean over `DELETED_SHARES`."""

    top: float
    random: float


def deletion_drops(
    client: Client,
    item: Input,
    draw: random.Random,
    rule: str | None = None,
    steps: int | None = None,
    **options: Unpack[PredictOptions],
) -> Drops:
    """Deletes the words or nodes that speak most for the prediction, and as many at random, and predicts again."""
    is_page = isinstance(item, Page)
    levels = ["word", "node"] if is_page else ["word"]
    explanation = client.explain(item, levels=levels, rule=rule, steps=steps, **options)
    units = explanation.nodes if is_page else explanation.words
    ranked = sorted(range(len(units)), key=lambda index: -(units[index].score or 0))
    orders = [ranked, *(draw.sample(ranked, len(ranked)) for _ in range(_RANDOM_ORDERS))]
    deletions = [order[: max(1, round(share * len(order)))] for order in orders for share in DELETED_SHARES]

    # The input that nothing is deleted from is rebuilt too, so that rebuilding does not count as a drop.
    variants = [without(item, explanation, deleted) for deleted in [[], *deletions]]
    if isinstance(item, Pair) or options.get("candidates"):
        options["truncate"] = True  # a word that has lost its neighbour can take one token more
    whole, *rest = (_probability(result, explanation.target) for result in client.predict(variants, **options))
    top, others = rest[: len(DELETED_SHARES)], rest[len(DELETED_SHARES) :]
    return Drops(whole - sum(top) / len(top), whole - sum(others) / len(others))


def without(item: Input, explanation: Explanation, deleted: Sequence[int]) -> Input:
    """What the model read, less those nodes or words. A text or page always keeps one, so it is not empty."""
    if isinstance(item, Page):
        nodes, gone = explanation.nodes, set(deleted[: len(explanation.nodes) - 1])
        runs = [(nodes[part], list(words)) for part, words in groupby(explanation.words, lambda word: word.part)]
        kept = [(node.text[run[0].start : run[-1].end], node.xpath) for node, run in runs if node.index not in gone]
        return Page(nodes=[text for text, _ in kept], xpaths=[xpath for _, xpath in kept])
    sides = []
    for _, group in groupby(explanation.words, lambda word: word.part):
        words = {word.index: word for word in group}
        sides.append(_join(list(words.values()), [index for index in deleted if index in words][: len(words) - 1]))
    return Pair(*sides) if isinstance(item, Pair) else Text(*sides)


def _join(words: Sequence[Word], deleted: Collection[int]) -> str:
    text, spaced = "", False
    for word, previous in zip(words, [words[0], *words], strict=False):
        spaced |= word.start > previous.end
        if word.index not in deleted:
            text += f" {word.text}" if spaced and text else word.text
            spaced = False
    return text


def _probability(result: Prediction | IgserveError, label: str) -> float:
    if isinstance(result, IgserveError):
        raise result
    return result.probabilities[result.labels.index(label)]
