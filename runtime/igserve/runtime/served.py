"""A bundle, loaded on a device: its reader, its model, and a warm lane for each kind of pass."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.path import IntegrationPath, Points
from igserve.runtime.attribution.secant import refusal_of
from igserve.runtime.backends.backend import open_backend
from igserve.runtime.backends.in_torch import TorchBackend
from igserve.runtime.bundle.files import TOKENIZER, Bundle
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.window import Window
from igserve.runtime.lanes.attention import AttentionLane
from igserve.runtime.lanes.forward import ForwardLane
from igserve.runtime.lanes.gradients import GradientLane
from igserve.runtime.lanes.hidden import HiddenLane
from igserve.runtime.lanes.secants import KeptBaseline, SecantLane
from igserve.runtime.models.device import choose_device, token_budget
from igserve.runtime.models.loading import load_model
from igserve.runtime.models.memory import (
    MEASURED_LENGTHS,
    MemoryNeeds,
    kept_for_backward,
    memory_for_a_pass,
    memory_needs,
)
from igserve.runtime.models.precision import PrecisionPolicy
from igserve.runtime.models.sentence_head import SentenceHead
from igserve.runtime.scheduling.forecast import TokenForecast
from igserve.runtime.scheduling.row_cost import USUAL_LENGTH, RowCost
from igserve.runtime.scheduling.scheduler import Lane, Rows
from igserve.runtime.settings import Settings
from igserve.runtime.tasks.choice import with_one_row_of_logits
from igserve.v1 import explainer_pb2 as pb

log = logging.getLogger(__name__)

_GRADIENT_COST, _SECANT_COST = 2, 3  # in forward passes


class ServedModel:
    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self.name, self.manifest, self._settings = bundle.name, bundle.manifest, settings
        self.device, shape = choose_device(settings.device), self.manifest.architecture
        self.reader = Reader(bundle.read(TOKENIZER).decode(), self.manifest.inputs)
        self.forecast = TokenForecast(self.manifest.inputs, RowCost(shape.hidden_size))
        self._has_cuda_graphs = has_graphs = (
            settings.cuda_graphs and self.device.type == "cuda" and not shape.runs_in_transformers
        )
        self.precisions = PrecisionPolicy(self.device, settings.precision, can_split=has_graphs)
        self._model = load_model(self.manifest, bundle.read, self.device, has_graphs)
        self.sentence_head = SentenceHead(steps, bundle.read) if (steps := self.manifest.sentence) else None

        name = "torch" if settings.backend == "auto" else settings.backend
        if name != "torch" and settings.predict_precision != "float32":
            raise UnsupportedError(f"only the torch backend predicts in half precision, and {name} was asked for")
        dtype = self.precisions.dtypes[self.precisions.named(settings.predict_precision)].backward
        self._backend = open_backend(name, bundle.read, self._model, shape, dtype)
        name += "" if settings.predict_precision == "float32" else f"-{settings.predict_precision}"
        self.origin = pb.Origin(model=self.name, bundle_hash=bundle.hash, device=str(self.device), backend=name)

        self._forward_lane, self.attention_lane = ForwardLane(self._backend), AttentionLane(self._model)
        inner_layers = [TorchBackend(self._model, depth) for depth in range(shape.layers)]
        self.hidden_lanes = [HiddenLane(backend) for backend in (*inner_layers, self._backend)]
        self._forward_lanes: list[Lane[Any, Any]] = [self._forward_lane, *self.hidden_lanes]
        self.gradient_lanes = {p: GradientLane(self._model, dtypes) for p, dtypes in self.precisions.dtypes.items()}
        exact, kept = self.precisions.exact_forward, KeptBaseline(self.manifest.inputs.max_length)
        self.probe_lane = GradientLane(self._model, *exact.values())
        self.secant_lanes = {p: SecantLane(self._model, dtypes.backward, kept) for p, dtypes in exact.items()}
        # A thread keeps its team of OpenMP workers until it ends, and a second team slows every pass by a third.
        with ThreadPoolExecutor(1) as passing_thread:
            budget = passing_thread.submit(self._open_lanes).result()
            self._memory_needs = passing_thread.submit(self._measure_memory).result()
            self.secant_refusal = passing_thread.submit(self._check_secants).result()
        log.info(
            "loaded %s: %s, device %s, backend %s, precision %s, %d tokens a pass",
            *(self.name, self.manifest.family, self.device, name, settings.precision, budget),
        )

    def forward_lane(self) -> ForwardLane:
        if not self.manifest.labels:
            raise UnsupportedError(f"the model {self.name} has no classifier: fine-tune it first, and export that")
        return self._forward_lane

    @property
    def main_level(self) -> pb.Level:
        return pb.LEVEL_NODE if self.manifest.inputs.pages else pb.LEVEL_WORD

    def limit_long_rows(self) -> None:
        """To the memory that is free now, so it comes after every model has loaded."""
        if not self._memory_needs:
            return
        (exact, half), gigabytes = self._memory_needs, self._settings.pass_gigabytes
        memory = gigabytes * 1e9 if gigabytes else memory_for_a_pass(self.device)

        def cost(needs: Floats, purpose: str) -> RowCost:
            return RowCost(self.manifest.architecture.hidden_size, int((needs <= memory).sum()), purpose)

        forward = (exact if self._settings.predict_precision == "float32" else half).forward
        for lane in self._forward_lanes:
            lane.row_cost = cost(forward, "a forward pass")
        self.attention_lane.row_cost = cost(exact.attention, "attention weights")
        for gradient_lane in *self.gradient_lanes.values(), self.probe_lane:
            gradient_lane.row_cost = cost(half.gradient, "gradients in half precision")
        self.gradient_lanes[pb.PRECISION_FLOAT32].row_cost = cost(exact.gradient, "gradients")
        for secant_lane in self.secant_lanes.values():
            secant_lane.row_cost = cost(exact.secant, "the secant rule")
        default = self.gradient_lanes[self.precisions.for_rule(pb.RULE_ADAPTIVE)]
        longest = [lane.row_cost.longest for lane in (self._forward_lane, self.attention_lane, default)]
        log.info(
            "in %.3g GB, %s can predict on %d tokens, attend on %d and explain %d", memory / 1e9, self.name, *longest
        )

    def warm_up(self) -> float:
        """Runs what default calls run, and gives the forward pass's seconds for a token. If this fails a second time,
        the device has."""
        window = self.reader.filler_window(USUAL_LENGTH)
        pace = self._forward(window, 1)
        if self.manifest.labels and not self._settings.lazy_gradients:
            precision = self.precisions.for_rule(pb.RULE_ADAPTIVE)
            lane = self.probe_lane if precision == pb.PRECISION_MIXED else self.gradient_lanes[precision]
            self._differentiate(lane, window, 1)
        return pace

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
            max_windows=self.manifest.inputs.max_windows,
            device=self.origin.device,
            backend=self.origin.backend,
            precision=self._settings.precision,
            layers=shape.layers,
            heads=shape.heads,
            hidden_size=shape.hidden_size,
            task=f"TASK_{self.manifest.task.upper()}" if self.manifest.labels else None,
        )

    def _open_lanes(self) -> int:
        """With a token budget, which it returns, and a first pace for admission to go by."""
        window = self.reader.filler_window(USUAL_LENGTH)
        heaviest = partial(self._differentiate, self.probe_lane) if self.manifest.labels else self._forward
        budget = self._settings.pass_tokens or token_budget(self.device, partial(heaviest, window), len(window))
        rows = 1 if self.device.type == "cpu" else max(1, budget // len(window))
        pace = min(self._forward(window, rows), self.warm_up())  # the first is slow
        if rows > 1:
            pace = min(pace, self._forward(window, rows))
        self.attention_lane.open(budget, pace)
        for lane in self._forward_lanes:
            lane.open(budget, pace)
        for gradient_lane in (*self.gradient_lanes.values(), self.probe_lane):
            gradient_lane.open(budget, _GRADIENT_COST * pace)
        for secant_lane in self.secant_lanes.values():
            secant_lane.open(budget if self.device.type == "cpu" else budget // _SECANT_COST, _SECANT_COST * pace)
        return budget

    def _check_secants(self) -> str | None:
        """Our own encoder's operators are known, and running it would lay out weights that may never be used."""
        refusal = refusal_of(self.manifest.parity.get("secants", 0))
        if refusal or not (self.manifest.labels and self.manifest.architecture.runs_in_transformers):
            return refusal
        return self.secant_lanes[pb.PRECISION_FLOAT32].refusal(self.reader.filler_window(16))

    def _measure_memory(self) -> list[MemoryNeeds]:
        """In float32, and with any half precision. Nothing is measured for a model of the usual length."""
        shape, length = self.manifest.architecture, self.manifest.inputs.max_length
        if length <= USUAL_LENGTH:
            return []
        windows = [self.reader.filler_window(each) for each in MEASURED_LENGTHS]
        measure = partial(kept_for_backward, self._model, shape.layers, windows, length)
        exact = np.zeros(length) if self._has_cuda_graphs else measure(half=False)  # their attention is linear
        has_half = len(self.gradient_lanes) > 1 and not self._has_cuda_graphs
        both = exact, np.maximum(exact, measure(half=True)) if has_half else exact
        return [memory_needs(shape, kept, uses_graphs=not isinstance(self._backend, TorchBackend)) for kept in both]

    def _forward(self, window: Window, rows: int) -> float:
        """Gives the seconds for a token."""
        started = time.perf_counter()
        (self._backend.logits if self.manifest.labels else self._backend.hidden_states)([window] * rows)
        return (time.perf_counter() - started) / (rows * len(window))

    def _differentiate(self, lane: GradientLane, window: Window, rows: int) -> None:
        window = with_one_row_of_logits(window, self.manifest)
        path = IntegrationPath(window, window, np.ones(len(self.manifest.labels)), share=1)
        lane.compute([Rows(Points(path, np.ones(rows)), rows, len(window))])
