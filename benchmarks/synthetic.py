"""Checkpoints with random weights and small vocabularies, made offline. Tests use them too."""

import json
import string
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

FAMILIES = ("bert", "roberta", "xlm-roberta", "distilbert", "markuplm")
LABELS = ("red", "green", "blue")
TINY = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 48, "initializer_range": 0.15}
BASE = {"num_hidden_layers": 12, "num_attention_heads": 12, "hidden_size": 768, "initializer_range": 0.02}

WORDS = "the a man dog is runs in on and of field crowd people road car sleeps price cart boots stock reply".split()  # noqa: SIM905
_TAGS = "html head title body div span p a b i h1 ul li table tr td script style".split()  # noqa: SIM905


def save_checkpoint(folder: Path, family: str, size: dict[str, Any] = TINY, **overrides: Any) -> Path:
    tokenizer = _tokenizer(family)
    tokenizer.model_max_length = 512
    is_bert = family not in ("roberta", "xlm-roberta", "markuplm")
    settings = size | {
        "vocab_size": len(tokenizer),
        "hidden_dim" if family == "distilbert" else "intermediate_size": 4 * size["hidden_size"],
        "max_position_embeddings": 512 if is_bert else 514,
        "pad_token_id": tokenizer.pad_token_id,
        "id2label": dict(enumerate(LABELS)),
    }
    if not is_bert:
        settings |= {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
    if family == "markuplm":
        settings |= {"tag_pad_id": tokenizer.pad_tag_id, "xpath_unit_hidden_size": max(4, size["hidden_size"] // 24)}
    torch.manual_seed(0)
    model = hf.AutoModelForSequenceClassification.from_config(hf.AutoConfig.for_model(family, **settings | overrides))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:  # biases start at 0 and gains at 1, which would hide a mix-up among them
                parameter += torch.randn_like(parameter) * size["initializer_range"]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _tokenizer(family: str) -> Any:
    characters = string.ascii_letters + string.digits + string.punctuation
    if family not in ("roberta", "xlm-roberta", "markuplm"):
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *characters, *(f"##{c}" for c in characters)]
        vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
        return hf.BertTokenizer(vocab=vocabulary)  # as published DistilBERT models get, token types and all
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family == "xlm-roberta":
        scored = [(piece, -5.0) for piece in ["▁", *characters, *(f"▁{word}" for word in WORDS)]]
        return hf.XLMRobertaTokenizer(vocab=[(piece, 0.0) for piece in specials] + scored)
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    learner.train_from_iterator([" ".join(WORDS), *WORDS], trainer)
    learnt = json.loads(learner.to_str())["model"]
    bpe = {"vocab": learnt["vocab"], "merges": [tuple(pair) for pair in learnt["merges"]]}
    if family == "roberta":
        return hf.RobertaTokenizer(**bpe)
    return hf.MarkupLMTokenizer(tags_dict={tag: index for index, tag in enumerate(_TAGS)}, **bpe)
