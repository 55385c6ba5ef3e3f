"""The encoder in the form that export traces."""

from torch import Tensor, nn

from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.models.bert.encoder import Head, Stack
from igserve.runtime.models.bert.plain import PaddedBatch, PlainProducts
from igserve.runtime.models.precision import Arithmetic
from igserve.runtime.models.weights import Weights


class PaddedEncoder(nn.Module):
    def __init__(self, shape: Architecture, weights: Weights) -> None:
        super().__init__()
        self.stack = Stack(shape, weights, PlainProducts(), first_token_only=False)
        self.head = Head(shape, weights) if shape.head_activation else None

    def forward(self, embeddings: Tensor, attention_mask: Tensor) -> tuple[Tensor, ...]:
        """The last hidden state and, if the model has a head, the logits."""
        batch = PaddedBatch(attention_mask)
        hidden = self.stack(embeddings, batch, Arithmetic())
        return (hidden,) if self.head is None else (hidden, self.head(batch.first_tokens(hidden)))
