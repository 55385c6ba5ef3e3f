"""A bundle, loaded on a device."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from safetensors.torch import load

from igserve.runtime.attribution.path import Path, Points
from igserve.runtime.backends.packed import PackedBackend
from igserve.runtime.bundle.files import TOKENIZER, WEIGHTS, Bundle
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.lanes.attention import AttentionLane
from igserve.runtime.lanes.forward import Backend, ForwardLane, open_backend
from igserve.runtime.lanes.gradients import Dtypes, GradientLane
from igserve.runtime.lanes.hidden import hidden_lanes
from igserve.runtime.models.bert.model import Companion
from igserve.runtime.models.device import choose_device, has_precision, is_faster_in_bfloat16, token_budget
from igserve.runtime.models.frozen import SPLIT
from igserve.runtime.scheduling.forecast import TokenForecast
from igserve.runtime.scheduling.scheduler import Lane, Slice
from igserve.runtime.settings import Settings
from igserve.v1 import explainer_pb2 as pb

log = logging.getLogger(__name__)

_GRADIENT_COST = 2  # in forward passes
_DTYPES = {
    pb.PRECISION_FLOAT32: Dtypes(torch.float32, torch.float32),
    pb.PRECISION_MIXED: Dtypes(torch.float32, torch.bfloat16),
    pb.PRECISION_BFLOAT16: Dtypes(torch.bfloat16, torch.bfloat16),
    pb.PRECISION_FLOAT16: Dtypes(torch.float16, torch.float16),
}
_DTYPES_WITH_GRAPHS = _DTYPES | {pb.PRECISION_MIXED: Dtypes(SPLIT, torch.bfloat16)}


def precision_name(precision: pb.Precision) -> str:
    return pb.Precision.Name(precision).removeprefix("PRECISION_").lower()


class ServedModel:
    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self.name, self.manifest, self._settings = bundle.name, bundle.manifest, settings
        self.device = choose_device(settings.device)
        self.reader = Reader(bundle.read(TOKENIZER).decode(), self.manifest.inputs)
        self.forecast = TokenForecast(self.manifest.inputs)
        has_graphs = settings.cuda_graphs and self.device.type == "cuda"
        every = _DTYPES_WITH_GRAPHS if has_graphs else _DTYPES
        self._dtypes = {p: dtypes for p, dtypes in every.items() if has_precision(self.device, dtypes.backward)}
        self._precision = None if settings.precision == "auto" else self._precision_named(settings.precision)

        weights = {name: tensor.to(self.device) for name, tensor in load(bundle.read(WEIGHTS)).items()}
        companion = Companion(self.manifest.architecture, weights, has_graphs)
        backend_name, backend = self._open_backend(bundle, companion)
        self.origin = pb.Origin(model=self.name, bundle_hash=bundle.hash, device=str(self.device), backend=backend_name)
        self._forward_lane, self.attention_lane = ForwardLane(backend), AttentionLane(companion)
        self.hidden_lanes = hidden_lanes(companion, backend)
        self._gradient_lanes = {p: GradientLane(companion, dtypes) for p, dtypes in self._dtypes.items()}
        probed = [self._dtypes[p] for p in (pb.PRECISION_FLOAT32, pb.PRECISION_MIXED) if p in self._dtypes]
        self.probe_lane = GradientLane(companion, *probed)
        # A thread keeps its team of OpenMP workers until it ends, and a second team slows every pass by a third.
        with ThreadPoolExecutor(1) as passing_thread:
            budget = passing_thread.submit(self._warm_up, backend).result()
        log.info(
            "loaded %s: %s, device %s, backend %s, precision %s, %d tokens a pass",
            *(self.name, self.manifest.family, self.device, backend_name, settings.precision, budget),
        )

    def forward_lane(self) -> ForwardLane:
        if not self.manifest.labels:
            raise UnsupportedError(f"the model {self.name} has no classifier: fine-tune it first, and export that")
        return self._forward_lane

    def gradient_lane(self, precision: pb.Precision) -> GradientLane:
        return self._gradient_lanes[precision]

    @property
    def main_level(self) -> pb.Level:
        return pb.LEVEL_NODE if self.manifest.inputs.pages else pb.LEVEL_WORD

    def precision_for(self, requested: pb.Precision, is_adaptive: bool) -> pb.Precision:
        """What a rule starts in. The caller's choice comes before the server's."""
        chosen = requested or self._precision
        if chosen and chosen not in self._dtypes:
            raise UnsupportedError(f"the server's {self.device} has no {precision_name(chosen)} products")
        if not is_adaptive:
            return chosen or pb.PRECISION_FLOAT32
        wants_half = chosen != pb.PRECISION_FLOAT32 if chosen else is_faster_in_bfloat16(self.device)
        return pb.PRECISION_MIXED if wants_half and pb.PRECISION_MIXED in self._dtypes else pb.PRECISION_FLOAT32

    def least_seconds(self, tokens: int, steps: int, precision: pb.Precision) -> float:
        """A lower bound for an explanation: both ends go forward, and a step includes a forward pass of its own."""
        step_cost = 1 if self._dtypes[precision].forward == torch.float32 else 0.1
        return self._forward_lane.best_seconds_per_token * tokens * (2 + steps * step_cost)

    def repeat_warm_up(self) -> None:
        """Passes that are known to work, so that if one fails now, the device has."""
        for check in self._checks:
            check()

    def describe(self) -> pb.Model:
        pages, shape = self.manifest.inputs.pages, self.manifest.architecture
        return pb.Model(
            name=self.name,
            bundle_hash=self.origin.bundle_hash,
            family=self.manifest.family,
            reads="pages" if pages else "texts",
            labels=self.manifest.labels,
            max_length=self.manifest.inputs.max_length,
            nodes=pages.nodes if pages else None,
            max_windows=pages.max_windows if pages else None,
            device=self.origin.device,
            backend=self.origin.backend,
            precision=self._settings.precision,
            layers=shape.layers,
            heads=shape.heads,
            hidden_size=shape.hidden_size,
        )

    def _precision_named(self, name: str) -> pb.Precision:
        choices = {precision_name(precision): precision for precision in self._dtypes}
        if name not in choices:
            raise UnsupportedError(f"{self.device} has no {name} products: use {', '.join(choices)}")
        return choices[name]

    def _open_backend(self, bundle: Bundle, companion: Companion) -> tuple[str, Backend]:
        name, precision = self._settings.backend, self._settings.predict_precision
        if precision == "float32":
            name = "torch" if name == "auto" else name
            return name, open_backend(name, bundle.read, companion)
        if name not in ("auto", "torch"):
            raise UnsupportedError(f"only the torch backend predicts in {precision}, and {name} was asked for")
        return f"torch-{precision}", PackedBackend(companion, self._dtypes[self._precision_named(precision)].backward)

    def _warm_up(self, backend: Backend) -> int:
        """Lays out the weights that default calls use, and opens each lane with a token budget, which it returns, and
        a first pace for admission to go by."""
        window, has_head = self.reader.full_window(), bool(self.manifest.labels)
        path = Path(window, window, np.ones(len(self.manifest.labels)), share=1)

        def forward(rows: int) -> float:
            started = time.perf_counter()
            (backend.logits if has_head else backend.hidden_states)([window] * rows)
            return (time.perf_counter() - started) / (rows * len(window))

        def differentiate(lane: GradientLane, rows: int) -> None:
            lane.compute([Slice(Points(path, np.ones(rows)), 0, rows)])

        heaviest = partial(differentiate, self.probe_lane) if has_head else forward
        budget = self._settings.pass_tokens or token_budget(self.device, heaviest, len(window))
        rows = 1 if self.device.type == "cpu" else max(1, budget // len(window))
        pace = min(forward(rows), forward(rows))  # the first is slow
        forward_lanes: list[Lane[Any, Any]] = [self._forward_lane, self.attention_lane, *self.hidden_lanes]
        for forward_lane in forward_lanes:
            forward_lane.open(budget, pace)
        for lane in (*self._gradient_lanes.values(), self.probe_lane):
            lane.open(budget, _GRADIENT_COST * pace)
        self._checks: list[Callable[[], object]] = [partial(forward, 1)]
        if has_head and not self._settings.lazy_gradients:
            precision = self.precision_for(pb.PRECISION_UNSPECIFIED, is_adaptive=True)
            lane = self.probe_lane if precision == pb.PRECISION_MIXED else self._gradient_lanes[precision]
            differentiate(lane, 1)
            self._checks.append(partial(differentiate, lane, 1))
        return budget
