"""Gradient passes: many points of many paths, forward and backward, reduced to a number for each token."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from igserve.runtime.attribution.path import Points, Sample
from igserve.runtime.lanes.path_ends import pack_ends
from igserve.runtime.lanes.readouts import pack_readouts, read_out_packed
from igserve.runtime.models.model import Block, Model, Pass
from igserve.runtime.models.precision import Arithmetic, Dtypes
from igserve.runtime.scheduling.scheduler import Lane, Rows

_FLOAT16_GRADIENT_SCALE = 256.0  # lifts small gradients out of float16's subnormal range


class GradientLane(Lane[Points, Sample]):
    def __init__(self, model: Model, *dtypes: Dtypes) -> None:
        """With a second `dtypes` it is a probe, which gives the slopes in both."""
        self._model, self._dtypes = model, dtypes

    def compute(self, batch: Sequence[Rows[Points]]) -> list[Sample]:
        work = self.plan(batch)
        values, slopes = self._model.run(work)
        samples: list[Sample] = []
        end = 0
        for rows, length in work.blocks:
            block = slopes[..., end : (end := end + rows * length)].reshape(*slopes.shape[:2], rows, length)
            own = block.transpose(0, 2, 1, 3).copy()  # so that it holds no other call's rows alive
            samples += map(Sample, values[len(samples) : len(samples) + rows].tolist(), *own)
        return samples

    def plan(self, batch: Sequence[Rows[Points]]) -> Pass:
        paths = [rows.item.path for rows in batch]
        blocks = [Block(rows.count, len(rows.item.path.window)) for rows in batch]
        windows = [path.window for path in paths]
        sources, ends, xpaths = pack_ends(windows, [path.baseline for path in paths], blocks)
        rows, lengths = np.array(blocks).T
        alphas = np.concatenate([each.item.alphas[each.start : each.stop] for each in batch], dtype=np.float32)
        targets = np.array([path.target for path in paths], np.float32).repeat(rows, axis=0)
        per_token = sources, alphas.repeat(lengths.repeat(rows))
        return Pass(
            _differentiate, self._dtypes, blocks, per_token, (targets, ends, xpaths, *pack_readouts(windows, blocks))
        )


def _differentiate(
    model: Model,
    all_dtypes: Sequence[Dtypes],
    batch: Any,
    sources: Tensor,
    alphas: Tensor,
    targets: Tensor,
    ends: Tensor,
    xpaths: Tensor,
    *readouts: Tensor,
) -> tuple[Tensor, Tensor]:
    """F for each row, (rows,), and each token's slopes, (dtypes, channels, tokens)."""
    embedded = model.embed(ends, xpaths)
    directions = (embedded[:, :1] - embedded[:, 1:])[sources]  # (tokens, channels, width)
    points = torch.addcmul(embedded[:, 1][sources], alphas[:, None], directions[:, 0]).requires_grad_()
    values, slopes = [], []
    for forward, sharing in groupby(all_dtypes, lambda dtypes: dtypes.forward):
        backwards = [dtypes.backward for dtypes in sharing]
        arithmetic = Arithmetic(forward, all_dtypes[-1].backward)
        logits = read_out_packed(model.logits(points, batch, arithmetic), len(targets), readouts)
        values.append((logits * targets).sum(1))
        for backward in backwards:
            arithmetic.backward, scale = backward, _FLOAT16_GRADIENT_SCALE if backward == torch.float16 else 1.0
            (gradients,) = torch.autograd.grad(values[-1].sum() * scale, points, retain_graph=backward != backwards[-1])
            slopes.append((directions * gradients[:, None]).sum(2).T / scale)
    return values[0].detach(), torch.stack(slopes)
