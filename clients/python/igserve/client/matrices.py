"""The results that hold arrays. NumPy is imported only when one arrives, so that the other commands start sooner."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from igserve.client.errors import IgserveError, invalid
from igserve.client.results import Coverage, Node, Origin, Token, Viewable, Word

if TYPE_CHECKING:
    import numpy as np

    Array = np.typing.NDArray[np.floating[Any]]
else:
    Array = Any

_CONTEXT_UNITS = 3  # on each side of a word, to tell it from its twins
_ENDS_A_SCRIPT = re.compile("<(?=/script|!--)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Unit:
    text: str
    special: bool
    xpath: str | None
    xpath_clipped: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Attention(Viewable):
    weights: Array
    layers: list[int]
    heads: list[int]
    average_heads: bool
    level: str
    units: list[Unit]
    pair_start: int | None
    tokens: list[Token]
    unit_of_token: list[int]
    window: int
    windows_total: int
    origin: Origin
    coverage: Coverage

    def for_bertviz(self) -> dict[str, Any]:
        """Use it as `bertviz.head_view(**attention.for_bertviz())`."""
        import torch  # BertViz takes nothing else, and installs it

        texts = [_ENDS_A_SCRIPT.sub("<\u200b", unit.text) for unit in self.units]  # it pastes them into a script
        layers = torch.from_numpy(self.weights)[:, None]
        return {"attention": tuple(layers), "tokens": texts, "sentence_b_start": self.pair_start}


class _Distances(Viewable):
    __slots__ = ()
    vectors: Array

    def cosine(self) -> Array:
        """(units, units) similarities. A node without tokens has a zero vector, and 0 with everything."""
        products = self._products()
        lengths = products.diagonal().clip(min=1e-30) ** 0.5
        similarities: Array = (products / lengths / lengths[:, None]).clip(-1, 1)
        return similarities

    def euclidean(self) -> Array:
        """(units, units) distances."""
        products = self._products()
        distances: Array = (products.diagonal() + products.diagonal()[:, None] - 2 * products).clip(min=0) ** 0.5
        return distances

    def _products(self) -> Array:
        vectors = self.vectors.astype(float)
        products: Array = vectors @ vectors.T
        return products


@dataclass(frozen=True, slots=True, eq=False)
class Embedding(_Distances):
    vectors: Array
    level: str
    layer: int
    pooling: str
    tokens: list[Token]
    words: list[Word]
    nodes: list[Node]
    coverage: Coverage
    origin: Origin
    sentences: list[Word] = field(default_factory=list)

    @property
    def texts(self) -> list[str]:
        """One for each vector."""
        return [unit.text for unit in self.tokens or self.words or self.sentences or self.nodes] or ["(whole input)"]

    def find(self, text: str) -> list[int]:
        """The indexes of the units that have this text, in any letter case."""
        return _find(self.texts, text)

    def vector(self, unit: str | int) -> Array:
        """By its index, or by a text that only one unit has."""
        indexes = self.find(unit) if isinstance(unit, str) else [unit]
        if not indexes:
            raise invalid(f"no {self.level} is {unit!r}")
        if len(indexes) > 1:
            raise invalid(f"{unit!r} is at the indexes {indexes}: ask for one of them")
        vector: Array = self.vectors[indexes[0]]
        return vector


@dataclass(frozen=True, slots=True, eq=False)
class Comparison(_Distances):
    """Vectors from several inputs, side by side."""

    vectors: Array
    texts: list[str]

    @classmethod
    def of(
        cls, embeddings: Iterable[Embedding | Self | IgserveError], word: str | None = None, names: Sequence[str] = ()
    ) -> Self:
        """Every use of `word`, or else every vector. `names` label the vectors of whole inputs."""
        import numpy as np

        vectors, texts = [], []
        for number, embedding in enumerate(embeddings):
            if isinstance(embedding, IgserveError):
                raise embedding
            own = embedding.texts
            if isinstance(embedding, Embedding) and embedding.level == "input":
                own = [names[number] if names else f"input {number}"]
            for index in range(len(own)) if word is None else _find(own, word):
                vectors.append(embedding.vectors[index])
                texts.append(own[index] if word is None else _in_context(own, index))
        if not vectors:
            raise invalid("there is nothing to compare" if word is None else f"no input has {word!r}")
        return cls(np.stack(vectors), texts)


def _find(texts: list[str], wanted: str) -> list[int]:
    return [index for index, text in enumerate(texts) if text.strip().casefold() == wanted.strip().casefold()]


def _in_context(texts: list[str], index: int) -> str:
    before, after = texts[max(0, index - _CONTEXT_UNITS) : index], texts[index + 1 : index + 1 + _CONTEXT_UNITS]
    return " ".join([*before, f"[{texts[index]}]", *after])
