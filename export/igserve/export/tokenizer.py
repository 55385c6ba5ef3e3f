"""A checkpoint's tokenizer, as it was in training.

transformers 5 keeps only the vocabulary of a tokenizer.json, and builds the rest anew from its class's defaults. The
file is the record of what the model was trained on, so its parts are put back.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import transformers as hf
from tokenizers import Tokenizer, normalizers, pre_tokenizers
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from igserve.export.errors import ExportError
from igserve.export.loading import Overrides, loading, optional_file
from igserve.runtime.bundle.files import TOKENIZER

_NEVER_CHOSEN = -1e4
_USUAL_CONTROL_TOKEN = re.compile(r"[\[<](mask|pad|unk)[]>]", re.IGNORECASE)
_SHARE_OF_CAPITALS = 0.02  # of a vocabulary's pieces; an uncased one has a few, as markers
_NEVER_GAVE_TOKEN_TYPES = ("DistilBert", "MPNet")  # though their templates have some


def load_tokenizer(source: str, overrides: Overrides, type_count: int) -> Any:
    """`type_count` is the model's number of token types."""
    advice = "--base names a model to take it from"
    file = optional_file(source, TOKENIZER)
    if overrides.tokenizer_from == "file" and not file:
        raise ExportError(f"{source} has no {TOKENIZER}, which --tokenizer-from file asks for")
    with loading(f"the tokenizer of {source} ({advice})"):
        config = tokenizer_config(source)
        saved = Tokenizer.from_file(str(file)) if file and overrides.tokenizer_from != "config" else None
        settings = dict(_settings_of(saved)) if saved else {}
        tokenizer = hf.AutoTokenizer.from_pretrained(source, trust_remote_code=False, **settings)
    # Without its files, transformers makes a tokenizer of special tokens alone, and every word becomes unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not hasattr(tokenizer, "backend_tokenizer"):
        raise ExportError(f"{source} has no tokenizer that the tokenizers library can run; {advice}")

    class_name = config.get("tokenizer_class") or type(tokenizer).__name__
    tokenizer.init_kwargs.pop("auto_map", None)  # so that it is not saved again
    if config.get("auto_map") or not hasattr(hf, class_name.removesuffix("Fast")):
        overrides.refuse_custom(f"{source} has a tokenizer with code of its own ({class_name})")
    if saved:
        if not overrides.tokenizer_from and type(tokenizer) is not hf.TokenizersBackend:  # which ignores the config
            _refuse_contradictions(source, settings, config)
        for part in "normalizer", "pre_tokenizer", "model", "post_processor":
            setattr(tokenizer.backend_tokenizer, part, getattr(saved, part))
    elif not overrides.tokenizer_from and "do_lower_case" not in config:
        _refuse_doubtful_case(source, tokenizer)

    has_types = _gave_token_types(tokenizer, config) if overrides.token_types is None else overrides.token_types
    if overrides.token_types and type_count < 2:
        raise ExportError("--token-types needs a model with two token types or more")
    names = ["input_ids", *["token_type_ids"] * (has_types and type_count > 1), "attention_mask"]
    tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = names  # the latter is what is saved
    return tokenizer


def tokenizer_config(source: str) -> dict[str, Any]:
    """Older checkpoints name the tokenizer's class in the model's config."""
    model_config = json.loads(file.read_bytes()) if (file := optional_file(source, "config.json")) else {}
    return {"tokenizer_class": model_config.get("tokenizer_class")} | get_tokenizer_config(source)


def control_tokens(tokenizer: Any) -> set[str]:
    """Those that frame, pad or mask a text, or stand for an unknown piece. Any other added token is a marker."""
    probe = tokenizer.backend_tokenizer.encode("a", "b")
    framing = {token for token, side in zip(probe.tokens, probe.sequence_ids, strict=True) if side is None}
    named = {str(token) for token in (tokenizer.pad_token, tokenizer.mask_token, tokenizer.unk_token) if token}
    return framing | named | set(filter(_USUAL_CONTROL_TOKEN.fullmatch, tokenizer.get_added_vocab()))


def marker_tokens(tokenizer: Any) -> list[str]:
    controls = control_tokens(tokenizer)
    return [token for token in tokenizer.get_added_vocab() if token not in controls]


def serving_json(tokenizer: Any) -> str:
    """The server reads a special token in a user's text as text, so only control tokens are left special."""
    spec, controls = json.loads(tokenizer.backend_tokenizer.to_str()), control_tokens(tokenizer)
    for token in spec["added_tokens"]:
        token["special"] = token["content"] in controls
    if spec["model"]["type"] == "Unigram":  # it holds "<s>" as its likeliest piece, and would pick it all the same
        vocabulary = spec["model"]["vocab"]
        spec["model"]["vocab"] = [(piece, _NEVER_CHOSEN if piece in controls else score) for piece, score in vocabulary]
    return json.dumps(spec | {"padding": None, "truncation": None}, ensure_ascii=False)


def _settings_of(saved: Tokenizer) -> Iterator[tuple[str, bool | None]]:
    """What tokenizer_config.json may state a second time, under its names."""
    if isinstance(normalizer := saved.normalizer, normalizers.BertNormalizer):
        yield "do_lower_case", normalizer.lowercase
        yield "strip_accents", normalizer.strip_accents
        yield "tokenize_chinese_chars", normalizer.handle_chinese_chars
    if isinstance(saved.pre_tokenizer, pre_tokenizers.ByteLevel):
        yield "add_prefix_space", saved.pre_tokenizer.add_prefix_space


def _refuse_contradictions(source: str, settings: dict[str, bool | None], config: dict[str, Any]) -> None:
    for name, value in settings.items():
        in_effect = settings["do_lower_case"] if value is None else value  # unset, accents go with the letter case
        if config.get(name) not in (None, in_effect):
            raise ExportError(
                f"{source} has {name}={config[name]} in tokenizer_config.json, and {in_effect} in {TOKENIZER}: "
                "say which it was trained with, by --tokenizer-from config or --tokenizer-from file"
            )


def _refuse_doubtful_case(source: str, tokenizer: Any) -> None:
    pieces = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
    is_cased = sum(piece != piece.lower() for piece in pieces) > _SHARE_OF_CAPITALS * len(pieces)
    if is_cased and getattr(tokenizer, "do_lower_case", False):
        raise ExportError(
            f"{source} has a cased vocabulary, which transformers would lowercase, as no file says otherwise: "
            "set do_lower_case in tokenizer_config.json or, if it was trained so, pass --tokenizer-from config"
        )


def _gave_token_types(tokenizer: Any, config: dict[str, Any]) -> bool:
    """transformers 4 gave them by default, and 5 does not."""
    class_name = config.get("tokenizer_class") or ""
    is_from_4 = class_name == "PreTrainedTokenizerFast" or "backend" not in config
    if is_from_4 and "model_input_names" not in config:
        return not type(tokenizer).__name__.startswith(_NEVER_GAVE_TOKEN_TYPES)
    return "token_type_ids" in tokenizer.model_input_names
