"""The encoder in the form that export traces."""

from torch import Tensor, nn

from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.models.bert.encoder import Stack, head_of
from igserve.runtime.models.bert.plain import PaddedBatch, PlainProducts
from igserve.runtime.models.precision import Arithmetic
from igserve.runtime.models.weights import Weights


class PaddedEncoder(nn.Module):
    def __init__(self, shape: Architecture, weights: Weights) -> None:
        super().__init__()
        self.stack = Stack(shape, weights, PlainProducts(), first_token_only=False)
        self.head, self._labels_tokens = head_of(shape, weights), shape.labels_tokens

    def forward(self, embeddings: Tensor, attention_mask: Tensor) -> tuple[Tensor, ...]:
        """The last hidden state and, if the model has a head, the logits."""
        batch = PaddedBatch(attention_mask)
        hidden = self.stack(embeddings, batch, Arithmetic())
        if self.head is None:
            return (hidden,)
        return hidden, self.head(hidden if self._labels_tokens else batch.first_tokens(hidden))
