"""What transformers makes of a raw input, for the parity check to compare against."""

import html
from collections.abc import Iterator
from typing import Any

import bs4
import numpy as np
import torch
import transformers as hf
from bs4.element import NavigableString, PreformattedString, Script, Stylesheet

from igserve.export.checkpoint import Checkpoint
from igserve.export.families import FAMILIES
from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.inputs.pages import source_of
from igserve.runtime.inputs.window import ID_NAMES
from igserve.runtime.manifest import InputFormat, PagePolicy
from igserve.v1 import explainer_pb2 as pb

Ids = dict[str, Ints]  # one window's model inputs, by transformers' names


class Oracle:
    def __init__(self, checkpoint: Checkpoint, input_format: InputFormat) -> None:
        self._model, self._tokenizer = checkpoint.model, checkpoint.tokenizer
        self._format = input_format
        # The one deliberate difference from transformers' defaults: a literal "[SEP]" stays text.
        self._tokenizer.split_special_tokens = True
        self._tokenizer.backend_tokenizer.encode_special_tokens = True

    def windows(self, item: pb.Input) -> list[Ids]:
        if self._format.pages:
            return list(self._page_windows(item.page, self._format.pages))
        texts = (item.pair.first, item.pair.second) if item.HasField("pair") else (item.text,)
        self._tokenizer.truncation_side = "right"
        ids = _arrays(self._tokenizer(*texts, truncation=True, max_length=self._format.max_length))
        if not FAMILIES[self._model.config.model_type].has_token_types:  # though its tokenizer may give some
            ids.pop("token_type_ids", None)
        return [ids]

    @torch.no_grad()
    def outputs(self, window: Ids) -> tuple[Floats, Floats]:
        """The last hidden state and the logits."""
        inputs = {name: torch.from_numpy(ids)[None] for name, ids in window.items()}
        result = self._model(**inputs, output_hidden_states=True)
        return result.hidden_states[-1][0].numpy(), result.logits[0].numpy()

    def _page_windows(self, page: pb.Page, policy: PagePolicy) -> Iterator[Ids]:
        source = source_of(page)
        features = hf.MarkupLMFeatureExtractor()(source)
        nodes, xpaths = features["nodes"][0], features["xpaths"][0]
        if policy.nodes == "visible":
            visible = [index for index, string in enumerate(_strings(source)) if _is_visible(string)]
            nodes, xpaths = [nodes[index] for index in visible], [xpaths[index] for index in visible]
        whole = _arrays(self._tokenizer(nodes, xpaths=xpaths, verbose=False))
        last, room = len(whole["input_ids"]) - 1, self._format.max_length - 2
        for start in range(1, last, room)[: policy.max_windows]:
            positions = [0, *range(start, min(start + room, last)), last]
            yield {name: ids[positions] for name, ids in whole.items()}


def _arrays(encoded: Any) -> Ids:
    return {name: np.array(encoded[name], np.int64) for name in ID_NAMES if name in encoded}


def _strings(source: str) -> Iterator[NavigableString]:
    """The strings that the feature extractor keeps, in its order."""
    for string in bs4.BeautifulSoup(source, "html.parser").descendants:
        if isinstance(string, NavigableString) and type(string.parent) is bs4.Tag and html.unescape(string).strip():
            yield string


def _is_visible(string: NavigableString) -> bool:
    return not isinstance(string, PreformattedString | Script | Stylesheet)
