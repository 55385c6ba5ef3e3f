"""A bundle, loaded on a device: its reader, its model, and a warm lane for each kind of pass."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from igserve.runtime.attribution.path import IntegrationPath, Points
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
from igserve.runtime.models.device import choose_device, token_budget
from igserve.runtime.models.loading import load_model
from igserve.runtime.models.memory import MEASURED_LENGTHS, LongestRows, longest_rows, memory_for_a_pass
from igserve.runtime.models.precision import PrecisionPolicy
from igserve.runtime.scheduling.forecast import TokenForecast
from igserve.runtime.scheduling.row_cost import USUAL_LENGTH, RowCost
from igserve.runtime.scheduling.scheduler import Rows
from igserve.runtime.settings import Settings
from igserve.v1 import explainer_pb2 as pb

log = logging.getLogger(__name__)

_GRADIENT_COST = 2  # in forward passes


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
        self.gradient_lanes = {p: GradientLane(self._model, dtypes) for p, dtypes in self.precisions.dtypes.items()}
        self.probe_lane = GradientLane(self._model, *self.precisions.probed)
        # A thread keeps its team of OpenMP workers until it ends, and a second team slows every pass by a third.
        with ThreadPoolExecutor(1) as passing_thread:
            budget = passing_thread.submit(self._open_lanes).result()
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

    def warm_up(self) -> float:
        """Runs what default calls run, and gives the forward pass's seconds for a token. If this fails a second time,
        the device has."""
        window = self.reader.filler_window(USUAL_LENGTH)
        pace = self._forward(window, 1)
        if self.manifest.labels and not self._settings.lazy_gradients:
            precision = self.precisions.for_rule(pb.PRECISION_UNSPECIFIED, is_adaptive=True)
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
            max_windows=pages.max_windows if pages else None,
            device=self.origin.device,
            backend=self.origin.backend,
            precision=self._settings.precision,
            layers=shape.layers,
            heads=shape.heads,
            hidden_size=shape.hidden_size,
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
        size, longest = self.manifest.architecture.hidden_size, self._longest_rows()
        self._forward_lane.open(budget, pace, RowCost(size, longest.forward, "a prediction"))
        self.attention_lane.open(budget, pace, RowCost(size, longest.attention, "attention weights"))
        for hidden_lane in self.hidden_lanes:
            hidden_lane.open(budget, pace, RowCost(size, longest.forward, "hidden states"))
        for lane in (*self.gradient_lanes.values(), self.probe_lane):
            lane.open(budget, _GRADIENT_COST * pace, RowCost(size, longest.gradient, "gradients"))
        return budget

    def _longest_rows(self) -> LongestRows:
        length, gigabytes = self.manifest.inputs.max_length, self._settings.pass_gigabytes
        if length <= USUAL_LENGTH or self._has_cuda_graphs:  # whose attention takes linear memory
            return LongestRows(length, length, length)
        windows = [self.reader.filler_window(each) for each in MEASURED_LENGTHS]
        memory = gigabytes * 1e9 if gigabytes else memory_for_a_pass(self.device)
        uses_graphs = not isinstance(self._backend, TorchBackend)
        longest = longest_rows(self._model, self.manifest.architecture, windows, length, memory, uses_graphs)
        log.info(
            "in %.3g GB, %s can predict on %d tokens, attend on %d and explain %d", memory / 1e9, self.name, *longest
        )
        return longest

    def _forward(self, window: Window, rows: int) -> float:
        """Gives the seconds for a token."""
        started = time.perf_counter()
        (self._backend.logits if self.manifest.labels else self._backend.hidden_states)([window] * rows)
        return (time.perf_counter() - started) / (rows * len(window))

    def _differentiate(self, lane: GradientLane, window: Window, rows: int) -> None:
        path = IntegrationPath(window, window, np.ones(len(self.manifest.labels)), share=1)
        lane.compute([Rows(Points(path, np.ones(rows)), rows, len(window))])
