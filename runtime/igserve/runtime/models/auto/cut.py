"""A transformers classifier, cut in two at its embedding layer's output. Hooks make the cut, so no family is named."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn


class _EmbeddedError(Exception):
    """Ends a forward pass at the cut."""


class CutClassifier(nn.Module):
    """Batches are padded on the right."""

    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self.classifier = classifier
        self._pad_id = getattr(classifier.config, "pad_token_id", None) or 0
        self._filler_id = int(self._pad_id == 0)  # any but that of padding
        self._has_token_types = (getattr(classifier.config, "type_vocab_size", None) or 0) > 1

    def embed(self, input_ids: Tensor, token_type_ids: Tensor) -> Tensor:
        """Some families number their positions by which ids are padding. A baseline that is made of padding must keep
        the input's, so the model sees the start token there, and is handed the true ones' vectors."""
        words, outputs = self.classifier.get_input_embeddings(), list[Tensor]()

        def stop(output: Tensor) -> Tensor:
            outputs.append(output)
            raise _EmbeddedError

        inputs = {"input_ids": torch.where(input_ids == self._pad_id, input_ids[:, :1], input_ids)}
        if self._has_token_types:
            inputs["token_type_ids"] = token_type_ids
        with _replacing(words, words(input_ids)), _hooked(self._embedding_layer, stop), suppress(_EmbeddedError):
            self.classifier(**inputs, attention_mask=torch.ones_like(input_ids))
        return outputs[0][:, : input_ids.shape[1]]

    def encode(self, embeddings: Tensor, attention_mask: Tensor, **options: bool) -> tuple[Tensor, Any]:
        """The last hidden state, and transformers' outputs."""
        ids, last = attention_mask * (self._filler_id - self._pad_id) + self._pad_id, list[Any]()
        with (
            _replacing(self._embedding_layer, embeddings * attention_mask[..., None]),
            _hooked(self.classifier.base_model, last.append),
        ):
            outputs = self.classifier(input_ids=ids, attention_mask=attention_mask, return_dict=True, **options)
        return last[0][0], outputs

    @property
    def _embedding_layer(self) -> Any:
        return getattr(self.classifier.base_model, "embeddings", None) or self.classifier.get_input_embeddings()


@contextmanager
def _hooked(module: nn.Module, on_output: Callable[[Any], Any]) -> Iterator[None]:
    with module.register_forward_hook(lambda _, __, output: on_output(output)):
        yield


def _replacing(module: nn.Module, vectors: Tensor) -> Any:
    def replace(output: Tensor) -> Tensor:
        length = vectors.shape[1]  # some families pad further, to a multiple of their attention's window
        return vectors if output.shape[1] == length else torch.cat([vectors, output[:, length:]], dim=1)

    return _hooked(module, replace)
