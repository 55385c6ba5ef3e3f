"""What transformers makes of a raw input, for the parity check to compare against.

It reads the checkpoint's tokenizer files for itself, so that a setting which export has lost shows as a difference.
"""

import html
from collections.abc import Iterator
from typing import Any

import bs4
import numpy as np
import torch
import transformers as hf
from bs4.element import NavigableString, PreformattedString, Script, Stylesheet
from tokenizers import Tokenizer
from torch import Tensor

from igserve.export.checkpoint import Checkpoint
from igserve.export.description import Policy
from igserve.export.loading import Overrides, optional_file
from igserve.export.tokenizer import control_tokens, tokenizer_config
from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.bundle.files import TOKENIZER
from igserve.runtime.bundle.manifest import InputFormat, PagePolicy
from igserve.runtime.inputs.pages import decode
from igserve.v1 import explainer_pb2 as pb

_LARGEST_USUAL_LOGIT = 20

Ids = dict[str, Ints]  # one window's model inputs, by transformers' names


class Oracle:
    def __init__(self, checkpoint: Checkpoint, overrides: Overrides, policy: Policy, input_format: InputFormat) -> None:
        self._model, self._format = checkpoint.model, input_format
        self._tokenizer = hf.AutoTokenizer.from_pretrained(checkpoint.tokenizer_source, trust_remote_code=False)
        self._backend, self._controls = self._tokenizer.backend_tokenizer, control_tokens(self._tokenizer)
        if overrides.tokenizer_from != "config" and (file := optional_file(checkpoint.tokenizer_source, TOKENIZER)):
            self._backend = Tokenizer.from_file(str(file))
            # Other files may add tokens, or set how they match.
            self._backend.add_tokens([token for _, token in sorted(self._tokenizer.added_tokens_decoder.items())])
        self._backend.no_padding()
        self._backend.no_truncation()
        if not input_format.pages:
            side = policy.truncation_side or self._tokenizer.truncation_side
            self._backend.enable_truncation(input_format.max_length, direction=side)
        self._backend.encode_special_tokens = False
        is_due = overrides.token_types is None and self._files_give_token_types(checkpoint.tokenizer_source)
        self._has_token_types = is_due or "token_type_ids" in checkpoint.tokenizer.model_input_names

    def windows(self, item: pb.Input) -> list[Ids] | None:
        """None if the text spells a control token, which igserve, unlike transformers, reads as text."""
        if policy := self._format.pages:
            texts, xpaths = _nodes(decode(item.page).source, policy)
        else:
            texts = [item.pair.first, item.pair.second] if item.HasField("pair") else [item.text]
        if any(token in text for token in self._controls for text in texts):
            return None
        if policy:
            return list(self._page_windows(texts, xpaths, policy))
        encoded = self._backend.encode(texts[0], texts[1] if texts[1:] else None)
        types = {"token_type_ids": np.array(encoded.type_ids)} if self._has_token_types else {}
        return [{"input_ids": np.array(encoded.ids)} | types]

    @torch.no_grad()
    def outputs(self, window: Ids) -> tuple[Floats, Floats]:
        """The last hidden state and the logits."""
        result = self._model(**_tensors(window), output_hidden_states=True)
        return result.hidden_states[-1][0, : len(window["input_ids"])].numpy(), result.logits[0].numpy()

    def slopes(self, window: Ids, target: Floats, alpha: float) -> Floats:
        """Each token's gradient of the weighted logits at `alpha` times its embedding, along that embedding.
        Of a model that labels tokens, the logits are the second token's."""
        base, length = self._model.base_model, len(window["input_ids"])
        scales = torch.full((length, 1), alpha, requires_grad=True)

        def scale(module: Any, inputs: Any, output: Tensor) -> Tensor:
            return torch.cat([output[:, :length] * scales, output[:, length:]], dim=1)

        with (getattr(base, "embeddings", None) or base.get_input_embeddings()).register_forward_hook(scale):
            logits = self._model(**_tensors(window)).logits[0]
        value = (logits[1] if logits.ndim == 2 else logits) @ torch.from_numpy(target).float()
        return torch.autograd.grad(value, scales)[0][:, 0].numpy()

    def _files_give_token_types(self, source: str) -> bool:
        config = tokenizer_config(source)
        is_generic_of_4 = config["tokenizer_class"] == "PreTrainedTokenizerFast" and "model_input_names" not in config
        has_two = (getattr(self._model.config, "type_vocab_size", None) or 1) > 1
        return has_two and (is_generic_of_4 or "token_type_ids" in self._tokenizer.model_input_names)

    def _page_windows(self, texts: list[str], xpaths: list[str], policy: PagePolicy) -> Iterator[Ids]:
        tokenizer, room = self._tokenizer, self._format.max_length - 2
        tokens: list[tuple[Any, ...]] = []
        for encoded, xpath in zip(self._backend.encode_batch(texts, add_special_tokens=False), xpaths, strict=True):
            tags, subscripts = tokenizer.get_xpath_seq(xpath)
            tokens += [(token, tags, subscripts) for token in encoded.ids]
        no_xpath = tokenizer.pad_xpath_tags_seq, tokenizer.pad_xpath_subs_seq
        for start in range(0, len(tokens), room)[: policy.max_windows]:
            rows = (
                (tokenizer.cls_token_id, *no_xpath),
                *tokens[start : start + room],
                (tokenizer.sep_token_id, *no_xpath),
            )
            columns = map(np.array, zip(*rows, strict=True))
            yield dict(zip(("input_ids", "xpath_tags_seq", "xpath_subs_seq"), columns, strict=True))


def _tensors(window: Ids) -> dict[str, Tensor]:
    """Token types of zero are left out, as some families take none."""
    kept = {name: ids for name, ids in window.items() if name != "token_type_ids" or ids.any()}
    tensors = {name: torch.from_numpy(ids).long()[None] for name, ids in kept.items()}
    return tensors | {"attention_mask": torch.ones_like(tensors["input_ids"])}


def _nodes(source: str, policy: PagePolicy) -> tuple[list[str], list[str]]:
    features = hf.MarkupLMFeatureExtractor()(source)
    texts, xpaths = features["nodes"][0], features["xpaths"][0]
    if policy.nodes == "all":
        return texts, xpaths
    visible = [index for index, string in enumerate(_strings(source)) if _is_visible(string)]
    return [texts[index] for index in visible], [xpaths[index] for index in visible]


def _strings(source: str) -> Iterator[NavigableString]:
    """The strings that the feature extractor keeps, in its order."""
    for string in bs4.BeautifulSoup(source, "html.parser").descendants:
        if isinstance(string, NavigableString) and type(string.parent) is bs4.Tag and html.unescape(string).strip():
            yield string


def _is_visible(string: NavigableString) -> bool:
    return not isinstance(string, PreformattedString | Script | Stylesheet)


def logit_scale(logits: Any) -> float:
    """What a difference is divided by: 1 for a classifier, and more for a regression on numbers such as prices."""
    return max(1.0, float(abs(logits).max()) / _LARGEST_USUAL_LOGIT)
