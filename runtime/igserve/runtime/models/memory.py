"""The memory that each kind of pass needs for a long row. A CPU's process is killed when it has too little, so on a
model with a long context this must be known beforehand."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.inputs.window import Window, pack
from igserve.runtime.models.model import Block, Model, Pass
from igserve.runtime.models.precision import Arithmetic

MEASURED_LENGTHS = 320, 416, 512  # all long enough for the attention that long rows get

_SHARE_OF_FREE_MEMORY = 0.6
_CONTAINER_FILES = ("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes")
_LAYERS_ALIVE = 4  # a forward pass, or the way back, holds temporaries of about so many layers' worth
_SECANT_COPIES = 3  # of what a gradient keeps: both ends, and the scores as well as their softmax
_HEADS_ALIVE = 10  # one head's weights, in all the forms that their secant takes


class MemoryNeeds(NamedTuple):
    """In bytes, for each length from 1."""

    forward: Floats
    attention: Floats
    gradient: Floats
    secant: Floats


def memory_for_a_pass(device: torch.device) -> float:
    if device.type == "cuda":
        return _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]
    free = [psutil.virtual_memory().available]
    for names in _CONTAINER_FILES:
        with suppress(OSError, ValueError):  # there is no container, or it has no limit
            limit, used = (int(Path("/sys/fs/cgroup", name).read_text()) for name in names)
            free.append(limit - min(used, psutil.Process().memory_info().rss))  # `used` counts the file cache too
    return _SHARE_OF_FREE_MEMORY * float(min(free))


def kept_for_backward(model: Model, depth: int, windows: Sequence[Window], max_length: int, half: bool) -> Floats:
    """For each length: what autograd keeps. It is a quadratic, found from three short windows."""
    setting = depth, torch.bfloat16 if half else torch.float32  # in half precision, attention takes another way
    packed = (pack([window]) for window in windows)
    kept = [model.run(Pass(_kept_bytes, setting, [Block(1, len(t))], [t], [xpaths]))[0][0] for t, xpaths in packed]
    lengths = np.arange(1, max_length + 1, dtype=float)
    fitted = np.polyval(np.polyfit([*map(len, windows)], kept, 2).clip(0), lengths)
    needs: Floats = np.maximum(fitted, kept[-1] * lengths / len(windows[-1]))  # some families pad all three alike
    return needs


def memory_needs(shape: Architecture, kept: Floats, uses_graphs: bool) -> MemoryNeeds:
    lengths = np.arange(1, len(kept) + 1, dtype=float)
    states, weights = 4 * shape.hidden_size * lengths, 4 * shape.heads * lengths**2  # of one layer, in float32
    temporaries = _LAYERS_ALIVE * kept / shape.layers
    return MemoryNeeds(
        forward=temporaries + shape.layers * states + uses_graphs * _LAYERS_ALIVE * weights,
        attention=temporaries + (shape.layers + _LAYERS_ALIVE) * weights,
        gradient=temporaries + kept,
        secant=_SECANT_COPIES * (temporaries + kept) + _HEADS_ALIVE * 4 * lengths**2,
    )


def _kept_bytes(
    model: Model, setting: tuple[int, torch.dtype], batch: Any, tokens: Tensor, xpaths: Tensor
) -> list[Tensor]:
    depth, backward = setting
    kept: dict[int, Any] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()  # alive, so that no address comes twice

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        model.hidden_states(model.embed(tokens, xpaths).requires_grad_(), batch, Arithmetic(backward=backward), depth)
    total = sum(storage.nbytes() for storage in kept.values())
    kept.clear()
    return [torch.tensor([total], dtype=torch.float64)]
