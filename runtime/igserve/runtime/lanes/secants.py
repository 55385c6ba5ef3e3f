"""Secant passes: many intervals, forward at both ends and backward once, reduced to a number for each token."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.secant import REFUSED, Intervals, Secant
from igserve.runtime.inputs.window import Window, pack
from igserve.runtime.lanes.path_ends import pack_ends
from igserve.runtime.lanes.readouts import pack_readouts, read_out_packed
from igserve.runtime.models.model import Block, Model, Pass
from igserve.runtime.models.precision import Arithmetic
from igserve.runtime.models.secants.runs import EndRun, Recording, StartRun, operators_without_secant
from igserve.runtime.scheduling.scheduler import Lane, Rows

_MOST_KEPT_BYTES = 300e6  # a base model's full window takes 160 MB, and a larger one's is computed each time


class _Start(NamedTuple):
    logits: Tensor
    recording: Recording

    def size_in_bytes(self) -> int:
        storages = [operand.untyped_storage() for step in self.recording for operand in step.operands]
        return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


@dataclass
class KeptBaseline:
    """The latest run of a full window's baseline, which is the same for every page. A model's lanes share it."""

    window_length: int
    runs: dict[Hashable, _Start] = field(default_factory=dict)  # at most one

    def key_of(self, baselines: Sequence[Window]) -> Hashable | None:
        """None unless they are all full. Their XPaths are all padding."""
        if any(len(each) != self.window_length for each in baselines):
            return None
        return tuple(None if each.zeroed else (each.ids.tobytes(), each.token_types.tobytes()) for each in baselines)

    def keep(self, key: Hashable | None, start: _Start) -> None:
        if key is not None and start.size_in_bytes() <= _MOST_KEPT_BYTES:
            self.runs = {key: start}


class _Setting(NamedTuple):
    backward: torch.dtype
    choosers: Sequence[Callable[[Floats], Floats]]  # of each row's target
    kept: KeptBaseline
    key: Hashable | None


class SecantLane(Lane[Intervals, Secant]):
    def __init__(self, model: Model, backward: torch.dtype, kept: KeptBaseline) -> None:
        """It always goes forward in float32, as that gives the prediction."""
        self._model, self._backward, self._kept = model, backward, kept

    def compute(self, batch: Sequence[Rows[Intervals]]) -> list[Secant]:
        items = [rows.item for rows in batch]
        blocks = [Block(rows.count, len(rows.item.window)) for rows in batch]
        windows = [item.window for item in items]
        sources, ends, xpaths = pack_ends(windows, [item.baseline for item in items], blocks)
        alphas = np.concatenate([each.item.alphas[each.start : each.stop] for each in batch], dtype=np.float32)
        lengths = np.repeat([length for _, length in blocks], [rows for rows, _ in blocks])

        key = None if alphas[:, 0].any() else self._kept.key_of([item.baseline for item in items])
        choosers = [rows.item.choose_target for rows in batch for _ in range(rows.count)]
        setting = _Setting(self._backward, choosers, self._kept, key)
        tables = ends, xpaths, *pack_readouts(windows, blocks)
        work = Pass(_secants, setting, blocks, (sources, alphas.repeat(lengths, 0)), tables, is_static=False)
        *per_row, scores = self._model.run(work)
        pieces = [piece.copy() for piece in np.split(scores, lengths.cumsum()[:-1], axis=1)]
        return list(map(Secant, *per_row, pieces))

    def refusal(self, window: Window) -> str | None:
        """Why the model cannot take the rule, if one run shows that."""
        names: list[str] = []

        def look(model: Model, _: None, batch: Any, tokens: Tensor, xpaths: Tensor) -> list[Tensor]:
            embeddings = model.embed(tokens, xpaths).requires_grad_()
            with StartRun():
                logits = model.logits(embeddings, batch, Arithmetic())
            names.extend(operators_without_secant(logits))
            return []

        tokens, xpaths = pack([window])
        try:
            self._model.run(Pass(look, None, [Block(1, len(window))], [tokens], [xpaths], is_static=False))
        except Exception as error:  # the model is still of use
            return f"{REFUSED}, as its operators cannot be recorded: {error}"
        return f"{REFUSED}, as there is no secant for {', '.join(names)}" if names else None


def _secants(
    model: Model,
    setting: _Setting,
    batch: Any,
    sources: Tensor,
    alphas: Tensor,
    ends: Tensor,
    xpaths: Tensor,
    *readouts: Tensor,
) -> Sequence[Tensor]:
    """Each row's logits at both ends and its target, (rows, labels); and each token's scores, (channels, tokens)."""
    embedded = model.embed(ends, xpaths)[sources]  # (tokens, x b and m, width)
    at_start, at_end = (torch.lerp(embedded[:, 1], embedded[:, 0], alpha[:, None]) for alpha in alphas.T)
    arithmetic = Arithmetic(torch.float32, setting.backward)
    if (start := setting.kept.runs.get(setting.key)) is None:
        start = _run_start(model, at_start, batch, arithmetic)
        setting.kept.keep(setting.key, start)
    with EndRun(start.recording, setting.backward):
        logits = model.logits(at_end.requires_grad_(), batch, arithmetic)
    start_logits, logits = (read_out_packed(each, len(setting.choosers), readouts) for each in (start.logits, logits))
    del start  # the graph lets go of each part of the recording as it is used
    chosen = [choose(row) for choose, row in zip(setting.choosers, logits.detach().cpu().numpy(), strict=True)]
    targets = torch.from_numpy(np.array(chosen)).to(logits)
    (gradients,) = torch.autograd.grad(logits, at_end, targets)
    slopes = ((embedded[:, :1] - embedded[:, 1:]) * gradients[:, None]).sum(2).T
    return start_logits, logits.detach(), targets, slopes * alphas.diff()[:, 0]


def _run_start(model: Model, embeddings: Tensor, batch: Any, arithmetic: Arithmetic) -> _Start:
    with StartRun() as run:
        logits = model.logits(embeddings.requires_grad_(), batch, arithmetic)
    return _Start(logits.detach(), run.recording)
