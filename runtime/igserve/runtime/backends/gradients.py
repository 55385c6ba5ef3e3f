"""Gradient passes: many points of many paths, forward and backward, reduced to a number for each token."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.path import Points, Sample
from igserve.runtime.inputs.window import pad
from igserve.runtime.manifest import Architecture
from igserve.runtime.model.embedder import Embedder
from igserve.runtime.model.encoder import Head, Stack
from igserve.runtime.model.packed import Block, FastProducts, PackedBatch
from igserve.runtime.model.weights import Weights
from igserve.runtime.scheduler import Slice

_FLOAT16_GRADIENT_SCALE = 256.0  # lifts small gradients out of float16's subnormal range
_EMBEDDED_PATHS_KEPT = 4


class Line(NamedTuple):
    """A path on the device."""

    start: Tensor  # (length, hidden): b
    direction: Tensor  # (length, hidden): x - b
    target: Tensor  # (labels,)
    alphas: Tensor  # (rows,)


class GradientModel:
    def __init__(self, shape: Architecture, weights: Weights, dtype: torch.dtype) -> None:
        self._embedder = Embedder(shape, weights)
        self._stack = Stack(shape, weights, FastProducts(dtype), first_token_only=True)
        self._head = Head(shape, weights)
        self._device = self._embedder.words.device
        self._scale = _FLOAT16_GRADIENT_SCALE if dtype == torch.float16 else 1.0

    def embed(self, points: Points) -> Line:
        path = points.path
        windows = [path.window] if path.baseline.zeroed else [path.window, path.baseline]
        ends = self._embedder(*(torch.from_numpy(ids).to(self._device) for ids in pad(windows)[0]))
        start = torch.zeros_like(ends[0]) if path.baseline.zeroed else ends[1]
        return Line(start, ends[0] - start, self._to_device(path.target), self._to_device(points.alphas))

    def differentiate(self, lines: Sequence[Line]) -> tuple[Tensor, Tensor]:
        """F for each row, (rows,), and the slope of each token of each row, (tokens,)."""
        batch = PackedBatch([Block(len(line.alphas), len(line.start)) for line in lines])
        points = [torch.addcmul(line.start, line.alphas[:, None, None], line.direction) for line in lines]
        hidden = torch.cat([block.flatten(0, 1) for block in points]).requires_grad_()
        targets = torch.cat([line.target.expand(len(line.alphas), -1) for line in lines])
        values = (self._head(self._stack(hidden, batch)) * targets).sum(1)
        (gradients,) = torch.autograd.grad(values.sum() * self._scale, hidden)
        slopes = [
            (block.view(-1, *line.direction.shape) * line.direction).sum(2).flatten()
            for block, line in zip(gradients.split(batch.token_counts), lines, strict=True)
        ]
        return values.detach(), torch.cat(slopes) / self._scale

    def _to_device(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self._device, torch.float32)


class GradientLane:
    def __init__(self, shape: Architecture, weights: Weights, dtype: torch.dtype, token_budget: int) -> None:
        self._shape, self._weights, self._dtype = shape, weights, dtype
        self.token_budget = token_budget
        self._unfinished: dict[Points, Line] = {}  # runs that go on in a later pass, least recently used first

    @cached_property
    def _model(self) -> GradientModel:
        """Packing copies the weights, so it waits for the first pass in this precision."""
        return GradientModel(self._shape, self._weights, self._dtype)

    def compute(self, slices: Sequence[Slice[Points]]) -> list[Sample]:
        values, slopes = self._model.differentiate([self._line(piece) for piece in slices])
        lengths = [len(piece.item.path.window) for piece in slices for _ in range(piece.start, piece.stop)]
        # Copied out of Torch's memory, where small blocks that live long would pin a pass's large ones.
        all_slopes, end = slopes.cpu().numpy().copy(), 0
        samples = []
        for value, length in zip(values.tolist(), lengths, strict=True):
            samples.append(Sample(value, all_slopes[end : end + length]))
            end += length
        return samples

    def _line(self, piece: Slice[Points]) -> Line:
        points = piece.item
        line = self._unfinished.pop(points, None) or self._model.embed(points)
        if piece.stop < len(points.alphas):
            self._unfinished[points] = line
            if len(self._unfinished) > _EMBEDDED_PATHS_KEPT:
                del self._unfinished[next(iter(self._unfinished))]
        return line._replace(alphas=line.alphas[piece.start : piece.stop])
