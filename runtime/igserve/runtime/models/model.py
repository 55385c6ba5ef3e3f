"""All that lanes know of a model. Rows are packed: their tokens lie end to end, with no padding."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Protocol, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.models.precision import Arithmetic


class Block(NamedTuple):
    """Consecutive rows of one length."""

    rows: int
    length: int

    @classmethod
    def runs(cls, lengths: Iterable[int]) -> list[Self]:
        return [cls(len(list(run)), length) for length, run in groupby(lengths)]


class Pass(NamedTuple):
    """Arrays in and arrays out, with nothing crossing to the host in between. A model may pad each array's first axis
    with zeros, and the outputs then have garbage at their ends."""

    function: Callable[..., Sequence[Tensor]]  # of the model, the setting, the batch, and all the arrays as tensors
    setting: Any  # hashable, if it is static
    blocks: Sequence[Block]
    per_token: Sequence[NDArray[Any]]
    tables: Sequence[NDArray[Any]]
    is_static: bool = True  # or else it does cross to the host, and so it is never padded or replayed

    def tensors(self, device: torch.device) -> list[Tensor]:
        return [torch.from_numpy(array).to(device) for array in (*self.per_token, *self.tables)]


class Model(Protocol):
    """A `batch` is the model's own record of where the rows lie, which `run` hands to the pass's function."""

    device: torch.device
    labels_tokens: bool

    def run(self, work: Pass) -> list[Floats]: ...

    def embed(self, tokens: Tensor, xpaths: Tensor) -> Tensor:
        """`pack`'s arrays to the embedding layer's output, (tokens, ..., width)."""

    def logits(self, embeddings: Tensor, batch: Any, arithmetic: Arithmetic) -> Tensor:
        """(rows, labels), or (tokens, labels) if it labels those; with a gradient if the embeddings ask for one."""

    def hidden_states(self, embeddings: Tensor, batch: Any, arithmetic: Arithmetic, depth: int) -> Tensor:
        """(tokens, hidden), after so many layers."""

    def attentions(
        self, embeddings: Tensor, lengths: Sequence[int], layers: Collection[int]
    ) -> Iterator[tuple[int, int, Tensor]]:
        """A row's number, a layer's, and their weights as (heads, length, length), in any order."""
