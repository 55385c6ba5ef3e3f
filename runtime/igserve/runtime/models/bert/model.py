"""The BERT family as a `Model`: no padding, one product for Q, K and V, and a last layer of only the first token."""

from collections.abc import Collection, Iterator, Sequence

from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.models.bert.embedder import Embedder
from igserve.runtime.models.bert.encoder import Batch, Layer, Stack, head_of
from igserve.runtime.models.bert.packed import PackedBatch
from igserve.runtime.models.frozen import FrozenProducts
from igserve.runtime.models.model import Block, Pass
from igserve.runtime.models.ops.attention import weights_of
from igserve.runtime.models.ops.cuda_graphs import GraphLauncher
from igserve.runtime.models.precision import Arithmetic
from igserve.runtime.models.weights import Weights


class BertModel:
    """All uses share their copies of the weights, except in the last layer, which is shorter on the way to logits."""

    def __init__(self, shape: Architecture, weights: Weights, cuda_graphs: bool = False) -> None:
        products = FrozenProducts()
        self.embedder = Embedder(shape, weights)
        self.labels_tokens, self._head = shape.labels_tokens, head_of(shape, weights)
        self._stack = Stack(shape, weights, products, first_token_only=not shape.labels_tokens)
        self.layers = list(self._stack)
        if not shape.labels_tokens:
            self.layers[-1] = Layer(shape, weights, shape.layers - 1, products, first_token_only=False)
        self.device = self.embedder.words.device
        self._graphs = GraphLauncher(self.device) if cuda_graphs else None

    def run(self, work: Pass) -> list[Floats]:
        if self._graphs and work.is_static:
            return self._graphs.run(self, work)
        outputs = work.function(self, work.setting, PackedBatch(work.blocks), *work.tensors(self.device))
        return [output.cpu().numpy() for output in outputs]

    def embed(self, tokens: Tensor, xpaths: Tensor) -> Tensor:
        return self.embedder.packed(tokens, xpaths)

    def logits(self, embeddings: Tensor, batch: Batch, arithmetic: Arithmetic) -> Tensor:
        assert self._head is not None
        logits: Tensor = self._head(self._stack(embeddings, batch, arithmetic))
        return logits

    def hidden_states(self, embeddings: Tensor, batch: Batch, arithmetic: Arithmetic, depth: int) -> Tensor:
        hidden = embeddings
        for layer in self.layers[:depth]:
            hidden = layer(hidden, batch, arithmetic)
        return hidden

    def attentions(
        self, embeddings: Tensor, lengths: Sequence[int], layers: Collection[int]
    ) -> Iterator[tuple[int, int, Tensor]]:
        hidden, blocks, seen = embeddings, [Block(1, length) for length in lengths], list[Tensor]()

        def watched(query: Tensor, key: Tensor, value: Tensor, _: Arithmetic) -> Tensor:
            seen.append(weights := weights_of(query, key))
            return weights @ value

        for number, layer in enumerate(self.layers[: max(layers) + 1]):
            batch = PackedBatch(blocks, watched) if number in layers else PackedBatch(blocks)
            hidden = layer(hidden, batch, Arithmetic())
            yield from ((row, number, weights[0]) for row, weights in enumerate(seen))
            seen.clear()
