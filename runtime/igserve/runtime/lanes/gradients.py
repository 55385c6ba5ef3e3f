"""Gradient passes: many points of many paths, forward and backward, reduced to a number for each token."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igserve.runtime.attribution.path import Points, Sample
from igserve.runtime.inputs.window import pack
from igserve.runtime.models.bert.encoder import Batch
from igserve.runtime.models.bert.launch import Pass
from igserve.runtime.models.bert.model import Companion
from igserve.runtime.models.bert.packed import Block
from igserve.runtime.models.frozen import Arithmetic
from igserve.runtime.scheduling.scheduler import Lane, Slice

_FLOAT16_GRADIENT_SCALE = 256.0  # lifts small gradients out of float16's subnormal range


class Dtypes(NamedTuple):
    """Of the matrix products."""

    forward: Arithmetic
    backward: torch.dtype


class GradientLane(Lane[Points, Sample]):
    def __init__(self, companion: Companion, *dtypes: Dtypes) -> None:
        """With a second `dtypes` it is a probe, which gives the slopes in both."""
        self._companion, self._dtypes = companion, dtypes

    def compute(self, slices: Sequence[Slice[Points]]) -> list[Sample]:
        work = self.plan(slices)
        values, slopes = self._companion.launcher.run(work)
        samples: list[Sample] = []
        end = 0
        for rows, length in work.blocks:
            block = slopes[..., end : (end := end + rows * length)].reshape(*slopes.shape[:2], rows, length)
            own = block.transpose(0, 2, 1, 3).copy()  # so that it holds no other call's rows alive
            samples += map(Sample, values[len(samples) : len(samples) + rows].tolist(), *own)
        return samples

    def plan(self, slices: Sequence[Slice[Points]]) -> Pass:
        paths = [piece.item.path for piece in slices]
        windows = [path.window for path in paths] + [path.baseline for path in paths]
        if paths[0].window.xpaths:
            windows += [path.window.without_structure() for path in paths]
        tokens, xpaths = pack(windows)
        ends = np.stack(np.split(tokens, len(windows) // len(paths)), axis=1)  # (tokens of the paths, x b and m, ids)

        blocks = [Block(piece.stop - piece.start, len(piece.item.path.window)) for piece in slices]
        rows, lengths = np.array(blocks).T
        row_lengths, path_starts = lengths.repeat(rows), (lengths.cumsum() - lengths).repeat(rows)
        shifts = path_starts - (row_lengths.cumsum() - row_lengths)
        sources = np.arange(row_lengths.sum()) + shifts.repeat(row_lengths)  # each token's place in `ends`
        alphas = np.concatenate([points.alphas[start:stop] for points, start, stop in slices], dtype=np.float32)
        targets = np.array([path.target for path in paths], np.float32).repeat(rows, axis=0)
        per_token = sources, alphas.repeat(row_lengths)
        return Pass(self._differentiate, None, blocks, per_token, (targets, ends, xpaths))

    def _differentiate(
        self, _: None, batch: Batch, sources: Tensor, alphas: Tensor, targets: Tensor, ends: Tensor, xpaths: Tensor
    ) -> tuple[Tensor, Tensor]:
        """F for each row, (rows,), and each token's slopes, (dtypes, channels, tokens)."""
        products = self._companion.products
        products.has_half = any(dtypes.backward != torch.float32 for dtypes in self._dtypes)
        embedded = self._companion.embedder.packed(ends, xpaths)
        directions = (embedded[:, :1] - embedded[:, 1:])[sources]  # (tokens, channels, hidden)
        hidden = torch.addcmul(embedded[:, 1][sources], alphas[:, None], directions[:, 0]).requires_grad_()
        values: dict[Arithmetic, Tensor] = {}
        slopes: list[Tensor] = []
        for forward, backward in self._dtypes:
            if forward not in values:
                products.arithmetic = forward
                values[forward] = (self._companion.logits(hidden, batch) * targets).sum(1)
            products.arithmetic, scale = backward, _FLOAT16_GRADIENT_SCALE if backward == torch.float16 else 1.0
            is_needed_again = any(later.forward == forward for later in self._dtypes[len(slopes) + 1 :])
            (gradients,) = torch.autograd.grad(values[forward].sum() * scale, hidden, retain_graph=is_needed_again)
            slopes.append((directions * gradients[:, None]).sum(2).T / scale)
        return values[self._dtypes[0].forward].detach(), torch.stack(slopes)
