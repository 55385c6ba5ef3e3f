"""Writes the demo's page model before training, with vocabularies learnt from the pages, and a dev split of them."""

import argparse
import json
import random
from collections import Counter
from itertools import groupby
from pathlib import Path

import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from igserve.cli.items import Item, labelled_in
from igserve.client.inputs import to_message
from igserve.runtime.inputs.pages import to_document

TOKENS, WINDOW = 8192, 128
TAGS, DEPTH, SIBLINGS = 48, 3, 1  # with a few hundred pages, deeper XPaths only teach it to recognise each site
SHAPE = {"num_hidden_layers": 1, "num_attention_heads": 4, "hidden_size": 96, "xpath_unit_hidden_size": 8}
DEV_EVERY = 7
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def learn_tokenizer(pages: list[Item]) -> hf.MarkupLMTokenizer:
    documents = [to_document(to_message(page.load()).page, "visible") for page in pages]
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    # A word counts once for each page, so that no single page's names and prose fill the vocabulary.
    words = [word for document in documents for word in sorted(_words(learner, document.fragments))]
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENS, special_tokens=SPECIALS, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    learner.train_from_iterator(words, trainer)
    learnt = json.loads(learner.to_str())["model"]
    tags = Counter(tag for document in documents for tag in sorted(set(document.elements.tags))).most_common(TAGS)
    return hf.MarkupLMTokenizer(
        tags_dict={tag: number for number, (tag, _) in enumerate(tags)},
        vocab=learnt["vocab"],
        merges=[tuple(pair) for pair in learnt["merges"]],
        max_depth=DEPTH,
        max_width=SIBLINGS,
        pad_width=SIBLINGS + 1,
        model_max_length=WINDOW,
    )


def _words(learner: Tokenizer, fragments: list[str]) -> set[str]:
    split = learner.pre_tokenizer.pre_tokenize_str
    return {fragment[start:end] for fragment in fragments for _, (start, end) in split(fragment)}


def untrained_model(tokenizer: hf.MarkupLMTokenizer) -> hf.MarkupLMModel:
    config = hf.MarkupLMConfig(
        **SHAPE,
        hidden_dropout_prob=0.1,
        attention_probs_dropout_prob=0.0,
        intermediate_size=4 * SHAPE["hidden_size"],
        vocab_size=len(tokenizer),
        max_position_embeddings=WINDOW + 2,
        type_vocab_size=1,
        layer_norm_eps=1e-5,
        pad_token_id=tokenizer.pad_token_id,
        max_depth=DEPTH,
        tag_pad_id=tokenizer.pad_tag_id,
        subs_pad_id=tokenizer.pad_width,
        max_xpath_tag_unit_embeddings=tokenizer.pad_tag_id + 1,
        max_xpath_subs_unit_embeddings=tokenizer.pad_width + 1,
    )
    hf.set_seed(0)
    model = hf.MarkupLMModel(config).requires_grad_(False)
    # A token starts with no meaning, and not with a random one. So rare words and the mask token stay neutral.
    embeddings = model.embeddings
    for table in embeddings.word_embeddings, embeddings.position_embeddings, embeddings.xpath_embeddings.inner2emb:
        table.weight.zero_()
    embeddings.token_type_embeddings.weight.normal_(std=0.1)  # or LayerNorm would blow small vectors up
    return model


def split(pages: list[Item]) -> dict[str, list[Item]]:
    """With each label in the same proportion."""
    draw, parts = random.Random(0), {"train": [], "dev": []}
    for _, group in groupby(pages, lambda page: page.label):
        draw.shuffle(own := list(group))
        for index, page in enumerate(own):
            parts["train" if index % DEV_EVERY else "dev"].append(page)
    return parts


def balanced(pages: list[Item]) -> list[Item]:
    """Repeats the pages of rare labels."""
    counts = Counter(page.label for page in pages)
    return [page for page in pages for _ in range(round(max(counts.values()) / counts[page.label]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="holds a folder for each label")
    parser.add_argument("out", type=Path, help="gets untrained/, train.jsonl and dev.jsonl")
    arguments = parser.parse_args()
    parts = split(labelled_in(arguments.pages, None).items)
    tokenizer = learn_tokenizer(parts["train"])
    tokenizer.save_pretrained(arguments.out / "untrained")
    untrained_model(tokenizer).save_pretrained(arguments.out / "untrained")
    for name, pages in parts.items():
        rows = (json.dumps(page.cells | {"label": page.label}) + "\n" for page in balanced(pages))
        (arguments.out / f"{name}.jsonl").write_text("".join(rows))


if __name__ == "__main__":
    main()
