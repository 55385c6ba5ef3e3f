"""A bundle, loaded on a device."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from igserve.runtime.attribution.path import Path, Points
from igserve.runtime.backends import onnx
from igserve.runtime.backends.attention import AttentionLane
from igserve.runtime.backends.companion import Companion
from igserve.runtime.backends.device import choose_device, has_precision, is_faster_in_bfloat16, token_budget
from igserve.runtime.backends.forward import ForwardLane, open_backend
from igserve.runtime.backends.gradients import Dtypes, GradientLane, GradientModel
from igserve.runtime.backends.hidden import hidden_lanes
from igserve.runtime.bundle import TOKENIZER, WEIGHTS, Bundle
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.forecast import TokenForecast
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.scheduler import Lane, Slice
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


def precision_name(precision: pb.Precision) -> str:
    return pb.Precision.Name(precision).removeprefix("PRECISION_").lower()


class ServedModel:
    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self.name, self.manifest = bundle.name, bundle.manifest
        shape = self.manifest.architecture
        self.device = choose_device(settings.device)
        backend = settings.backend
        if backend == "auto":
            backend = "onnx" if onnx.runs_on(self.device) else "torch"
        self.origin = pb.Origin(model=self.name, bundle_hash=bundle.hash, device=str(self.device), backend=backend)
        self.reader = Reader((bundle.folder / TOKENIZER).read_text("utf-8"), self.manifest.inputs)
        self.forecast = TokenForecast(self.manifest.inputs)

        # On a CPU this maps the file: it costs no memory until it is used, and outlives a new export to the folder.
        weights = load_file(bundle.folder / WEIGHTS, device=str(self.device))
        opened = open_backend(backend, bundle.folder, shape, weights, self.device)
        budget = settings.pass_tokens or token_budget(self.device, shape)
        self._forward_lane = ForwardLane(opened, budget)
        companion = Companion(shape, weights)
        self.attention_lane = AttentionLane(companion, budget)
        self.hidden_lanes = hidden_lanes(companion, opened, budget)
        self._gradient_lanes: dict[pb.Precision, GradientLane] = {}
        self._precision_setting = settings.precision
        choices = {precision_name(p): p for p, dtypes in _DTYPES.items() if has_precision(self.device, dtypes.backward)}
        if settings.precision not in ("auto", *choices):
            raise UnsupportedError(f"{self.device} has no {settings.precision} products: use {', '.join(choices)}")
        self._precision = choices.get(settings.precision)
        if self.manifest.labels:
            gradients = GradientModel(companion)
            self._gradient_lanes = {p: GradientLane(gradients, _DTYPES[p], budget) for p in choices.values()}
            self.probe_lane = GradientLane(gradients, Dtypes(torch.float32, torch.float32, torch.bfloat16), budget)
        # A thread keeps its team of OpenMP workers until it ends, and a second team slows every pass by a third.
        with ThreadPoolExecutor(1) as passing_thread:
            passing_thread.submit(self._warm_up, settings).result()
        log.info(
            "loaded %s: %s, device %s, backend %s, precision %s, %d tokens a pass",
            *(self.name, self.manifest.family, self.device, backend, settings.precision, budget),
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
        if chosen and chosen not in self._gradient_lanes:
            raise UnsupportedError(f"the server's {self.device} has no {precision_name(chosen)} products")
        if not is_adaptive:
            return chosen or pb.PRECISION_FLOAT32
        wants_half = chosen != pb.PRECISION_FLOAT32 if chosen else is_faster_in_bfloat16(self.device)
        return pb.PRECISION_MIXED if wants_half and pb.PRECISION_MIXED in self._gradient_lanes else pb.PRECISION_FLOAT32

    def least_seconds(self, tokens: int, steps: int, precision: pb.Precision) -> float:
        """A lower bound for an explanation: both ends go forward, and a step includes a forward pass of its own."""
        step_cost = 1 if _DTYPES[precision].forward == torch.float32 else 0.1
        return self._forward_lane.best_seconds_per_token * tokens * (2 + steps * step_cost)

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
            precision=self._precision_setting,
            layers=shape.layers,
            heads=shape.heads,
            hidden_size=shape.hidden_size,
        )

    def _warm_up(self, settings: Settings) -> None:
        """Lays out the weights that default calls use, and gives each lane a first pace for admission to go by."""
        window = self.reader.full_window()
        rows = max(1, token_budget(self.device, self.manifest.architecture) // len(window))
        for _ in range(2):  # a backend's first pass is slow
            self._forward_lane.compute([Slice(window, 0, 1)] * rows)
        pace = self._forward_lane.best_seconds_per_token
        forward_lanes: list[Lane[Any, Any]] = [self._forward_lane, self.attention_lane, *self.hidden_lanes]
        for forward_lane in forward_lanes:
            forward_lane.seconds_per_token = pace
        for lane in self._gradient_lanes.values():
            lane.seconds_per_token = _GRADIENT_COST * pace
        if self.manifest.labels and not settings.lazy_gradients:
            precision = self.precision_for(pb.PRECISION_UNSPECIFIED, is_adaptive=True)
            lane = self.probe_lane if precision == pb.PRECISION_MIXED else self._gradient_lanes[precision]
            path = Path(window, window, np.ones(len(self.manifest.labels)), share=1)
            lane.compute([Slice(Points(path, np.ones(1)), 0, 1)])
