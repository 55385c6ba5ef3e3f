"""Passes on a GPU, replayed from CUDA graphs by size bucket.

A pass is some thousand kernels. Launched one by one, they take longer than a short pass computes, and each launch
waits for the GIL.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.backends.launch import Pass
from igserve.runtime.model.frozen import FrozenProducts
from igserve.runtime.model.varlen import VarlenBatch

_GRAPHS_KEPT = 256
_TOKEN_STEP, _TOKEN_BUCKETS_PER_DOUBLING = 128, 8
_SMALLEST_TABLE = 64


class GraphLauncher:
    def __init__(self, products: FrozenProducts, device: torch.device) -> None:
        self._products, self._device = products, device
        self._graphs: dict[Hashable, _Graph] = {}  # least recently used first
        self._has_run: set[Hashable] = set()

    def run(self, work: Pass) -> list[Floats]:
        arrays, longest = in_buckets(work)

        def compute(bounds: Tensor, *tensors: Tensor) -> Sequence[Tensor]:
            return work.function(work.setting, VarlenBatch(bounds, longest, self._products), *tensors)

        key = work.function, work.setting, longest, *(array.shape for array in arrays)
        with torch.cuda.device(self._device), torch.cuda.stream(_stream(self._device)):
            if (work.function, work.setting) not in self._has_run:
                compute(*(torch.from_numpy(array).to(self._device) for array in arrays))  # lays out the weights
                torch.cuda.empty_cache()
                self._has_run.add((work.function, work.setting))
            graph = self._graphs.pop(key) if key in self._graphs else _Graph(compute, arrays, self._device)
            self._graphs[key] = graph
            if len(self._graphs) > _GRAPHS_KEPT:
                del self._graphs[next(iter(self._graphs))]
            return [output.cpu().numpy() for output in graph.replay(arrays)]


def in_buckets(work: Pass) -> tuple[list[NDArray[Any]], int]:
    """The rows' bounds and the pass's arrays, padded; and a bound on a row's length."""
    rows, lengths = np.array(work.blocks).T
    tokens, longest = int(rows @ lengths), _table_bucket(int(lengths.max()))
    bounds = np.cumsum([0, *_padded(lengths.repeat(rows), _table_bucket(int(rows.sum())))], dtype=np.int32)
    arrays = [bounds, *(_padded(array, _token_bucket(tokens)) for array in work.per_token)]
    arrays += [_padded(array, _table_bucket(len(array))) for array in work.tables]
    return arrays, longest


class _Graph:
    """Graphs share their memory, so a replay's outputs last only until the next replay of any."""

    def __init__(self, compute: Callable[..., Sequence[Tensor]], arrays: list[NDArray[Any]], device: torch.device):
        self._inputs = [torch.from_numpy(array).to(device) for array in arrays]
        self._graph = torch.cuda.CUDAGraph()
        self._graph.capture_begin(_pool_owner(device).pool(), capture_error_mode="thread_local")
        try:
            self._outputs = compute(*self._inputs)
        finally:
            self._graph.capture_end()

    def replay(self, arrays: list[NDArray[Any]]) -> Sequence[Tensor]:
        for tensor, array in zip(self._inputs, arrays, strict=True):
            tensor.copy_(torch.from_numpy(array), non_blocking=True)
        self._graph.replay()
        return self._outputs


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be captured."""
    return torch.cuda.Stream(device)


@cache
def _pool_owner(device: torch.device) -> torch.cuda.CUDAGraph:
    """A pool lasts only as long as one of its graphs."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    torch.zeros(1, device=device)
    graph.capture_end()
    return graph


def _token_bucket(tokens: int) -> int:
    step = max(_TOKEN_STEP, _table_bucket(tokens) // (2 * _TOKEN_BUCKETS_PER_DOUBLING))
    return -(-tokens // step) * step


def _table_bucket(count: int) -> int:
    return max(_SMALLEST_TABLE, 1 << (count - 1).bit_length())


def _padded(array: NDArray[Any], length: int) -> NDArray[Any]:
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
