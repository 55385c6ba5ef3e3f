"""Running a pass on packed rows: arrays in, arrays out, and nothing crosses to the host in between."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.models.bert.packed import Block, PackedBatch
from igserve.runtime.models.frozen import FrozenProducts
from igserve.runtime.models.ops.attention import attend


class Pass(NamedTuple):
    """A launcher may pad each array's first axis with zeros, and the outputs then have garbage at their ends."""

    function: Callable[..., Sequence[Tensor]]  # of the setting, a Batch, and all the arrays as tensors
    setting: Hashable
    blocks: Sequence[Block]
    per_token: Sequence[NDArray[Any]]
    tables: Sequence[NDArray[Any]]


class Launcher(Protocol):
    def run(self, work: Pass) -> list[Floats]: ...


class EagerLauncher:
    def __init__(self, products: FrozenProducts, device: torch.device) -> None:
        self._device = device
        self._attention = partial(attend, products=products)

    def run(self, work: Pass) -> list[Floats]:
        tensors = [torch.from_numpy(array).to(self._device) for array in (*work.per_token, *work.tables)]
        outputs = work.function(work.setting, PackedBatch(work.blocks, self._attention), *tensors)
        return [output.cpu().numpy() for output in outputs]
