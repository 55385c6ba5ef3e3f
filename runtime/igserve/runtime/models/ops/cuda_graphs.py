"""Passes on a GPU, replayed from CUDA graphs by size bucket.

A pass is some thousand kernels. Launched one by one, they take longer than a short pass computes, and each launch
waits for the GIL.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.models.model import Model, Pass
from igserve.runtime.models.ops.varlen import VarlenBatch

Compute = Callable[..., Sequence[Tensor]]
Arrays = list[NDArray[Any]]

_MOST_GRAPHS, _MOST_OUTPUT_BYTES = 512, 2**30
_TOKEN_STEP, _TOKEN_BUCKETS_PER_DOUBLING = 128, 8
_SMALLEST_TABLE = 64


class GraphLauncher:
    def __init__(self, device: torch.device) -> None:
        self._graphs, self._owner = _graphs_of(device), object()  # stands for the model in keys, and does not hold it
        weakref.finalize(self, self._graphs.start_afresh).atexit = False

    def run(self, model: Model, work: Pass) -> list[Floats]:
        arrays, longest = in_buckets(work)

        def compute(bounds: Tensor, *tensors: Tensor) -> Sequence[Tensor]:
            return work.function(model, work.setting, VarlenBatch(bounds, longest), *tensors)

        return self._graphs.run((self._owner, work.function, work.setting), longest, compute, arrays)


def in_buckets(work: Pass) -> tuple[Arrays, int]:
    """The rows' bounds and the pass's arrays, padded; and a bound on a row's length."""
    rows, lengths = np.array(work.blocks).T
    tokens = _token_bucket(int(rows @ lengths))
    bounds = np.cumsum([0, *_padded(lengths.repeat(rows), _table_bucket(int(rows.sum())))], dtype=np.int32)
    arrays = [bounds, *(_padded(array, tokens) for array in work.per_token)]
    arrays += [_padded(array, _table_bucket(len(array))) for array in work.tables]
    return arrays, min(_table_bucket(int(lengths.max())), tokens)


class _Graph:
    def __init__(self, compute: Compute, inputs: list[Tensor], pool: Any) -> None:
        self._inputs, self._graph = inputs, torch.cuda.CUDAGraph()
        torch.cuda.empty_cache()  # a capture cannot reclaim cached memory itself
        # So that cuBLAS works in the graphs' pool. Its usual workspace is freed when any one graph is.
        torch._C._cuda_clearCublasWorkspaces()
        self._graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            self.outputs = compute(*inputs)
        finally:
            self._graph.capture_end()
            torch._C._cuda_clearCublasWorkspaces()

    def replay(self, arrays: Arrays) -> list[Floats]:
        for tensor, array in zip(self._inputs, arrays, strict=True):
            tensor.copy_(torch.from_numpy(array), non_blocking=True)
        self._graph.replay()
        return [output.cpu().numpy() for output in self.outputs]


class _Graphs:
    """A device's graphs, of all models. They share one pool of memory, which is freed only when they all are."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)  # the default one cannot be captured
        self._kinds_run: set[Hashable] = set()
        self._lock = threading.RLock()  # any thread may drop a model
        self.start_afresh()

    def run(self, kind: Hashable, longest: int, compute: Compute, arrays: Arrays) -> list[Floats]:
        key = kind, longest, *(array.shape for array in arrays)
        with self._lock, torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            if key not in self._graphs:
                self._capture(kind, key, compute, [torch.from_numpy(array).to(self._device) for array in arrays])
            return self._graphs[key].replay(arrays)

    def _capture(self, kind: Hashable, key: Hashable, compute: Compute, inputs: list[Tensor]) -> None:
        if len(self._graphs) >= _MOST_GRAPHS or self._output_bytes > _MOST_OUTPUT_BYTES:
            self.start_afresh()
        try:
            if kind not in self._kinds_run:
                compute(*inputs)  # lays out the weights, which a capture must not do
                self._kinds_run.add(kind)
            graph = self._graphs[key] = _Graph(compute, inputs, self._pool)
        except Exception:  # most likely for lack of memory, and a pool never shrinks
            self.start_afresh()
            raise
        self._output_bytes += sum(output.nbytes for output in graph.outputs)

    def start_afresh(self) -> None:
        with self._lock:
            self._graphs: dict[Hashable, _Graph] = {}
            self._pool, self._output_bytes = torch.cuda.graph_pool_handle(), 0


@cache
def _graphs_of(device: torch.device) -> _Graphs:
    # Otherwise each larger graph takes new memory, and cannot use what the smaller ones did.
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    return _Graphs(device)


def _token_bucket(tokens: int) -> int:
    step = max(_TOKEN_STEP, _table_bucket(tokens) // (2 * _TOKEN_BUCKETS_PER_DOUBLING))
    return -(-tokens // step) * step


def _table_bucket(count: int) -> int:
    return max(_SMALLEST_TABLE, 1 << (count - 1).bit_length())


def _padded(array: NDArray[Any], length: int) -> NDArray[Any]:
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
