"""Gradient passes: many points of many paths, forward and backward, reduced to a number for each token."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.path import Points, Sample
from igserve.runtime.backends.companion import Companion
from igserve.runtime.model.attention import attend
from igserve.runtime.model.packed import Block, PackedBatch
from igserve.runtime.scheduler import Lane, Slice

_FLOAT16_GRADIENT_SCALE = 256.0  # lifts small gradients out of float16's subnormal range
_EMBEDDED_PATHS_KEPT = 4


class Dtypes(NamedTuple):
    """Of the matrix products."""

    forward: torch.dtype
    backward: torch.dtype
    check: torch.dtype | None = None  # of a second backward pass, to compare with the first


class Line(NamedTuple):
    """A path on the device."""

    start: Tensor  # (length, hidden): b
    directions: Tensor  # (channels, length, hidden): x - b, and for a page also x - m
    target: Tensor  # (labels,)
    alphas: Tensor  # (rows,)


class GradientModel:
    def __init__(self, companion: Companion) -> None:
        self._companion = companion

    def embed(self, points: Points) -> Line:
        path = points.path
        windows = [path.window, path.baseline, *([path.window.without_structure()] if path.window.xpaths else [])]
        embedded = self._companion.embed(windows)
        if path.baseline.zeroed:
            embedded[1] = 0
        directions = embedded[0] - embedded[1:]
        return Line(embedded[1], directions, self._to_device(path.target), self._to_device(points.alphas))

    def differentiate(self, lines: Sequence[Line], dtypes: Dtypes) -> tuple[Tensor, Tensor]:
        """F for each row, (rows,), and the slopes of each token of each row, (backward passes, channels, tokens)."""
        has_half = any(dtype not in (None, torch.float32) for dtype in dtypes)
        attention = partial(attend, products=self._companion.products, has_half=has_half)
        batch = PackedBatch([Block(len(line.alphas), len(line.start)) for line in lines], attention)
        points = [torch.addcmul(line.start, line.alphas[:, None, None], line.directions[0]) for line in lines]
        hidden = torch.cat([block.flatten(0, 1) for block in points]).requires_grad_()
        targets = torch.cat([line.target.expand(len(line.alphas), -1) for line in lines])
        self._companion.products.dtype = dtypes.forward
        values = (self._companion.logits(hidden, batch) * targets).sum(1)

        def slopes_in(dtype: torch.dtype) -> Tensor:
            self._companion.products.dtype = dtype
            scale = _FLOAT16_GRADIENT_SCALE if dtype == torch.float16 else 1.0
            (gradients,) = torch.autograd.grad(values.sum() * scale, hidden, retain_graph=dtypes.check is not None)
            blocks = zip(gradients.split(batch.token_counts), lines, strict=True)
            slopes = [(block.view(-1, *line.start.shape) * line.directions[:, None]).sum(3) for block, line in blocks]
            return torch.cat([block.flatten(1) for block in slopes], dim=1) / scale

        return values.detach(), torch.stack([slopes_in(dtype) for dtype in (dtypes.backward, dtypes.check) if dtype])

    def _to_device(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self._companion.device, torch.float32)


class GradientLane(Lane[Points, Sample]):
    def __init__(self, model: GradientModel, dtypes: Dtypes, token_budget: int) -> None:
        super().__init__(token_budget)
        self._model = model
        self._dtypes = dtypes
        self._unfinished: dict[Points, Line] = {}  # runs that go on in a later pass, least recently used first

    def compute(self, slices: Sequence[Slice[Points]]) -> list[Sample]:
        values, slopes = self._model.differentiate([self._line(piece) for piece in slices], self._dtypes)
        lengths = [len(piece.item.path.window) for piece in slices for _ in range(piece.start, piece.stop)]
        all_slopes, end = slopes.cpu().numpy(), 0
        samples = []
        for value, length in zip(values.tolist(), lengths, strict=True):
            samples.append(Sample(value, *all_slopes[..., end : end + length].copy()))  # so it holds no other row alive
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
