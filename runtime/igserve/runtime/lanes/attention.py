"""Passes that keep the attention weights. Each layer's are narrowed and pooled as soon as they exist."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.inputs.window import Window, pack
from igserve.runtime.models.model import Model
from igserve.runtime.scheduling.scheduler import Lane, Rows


class AttentionRequest(NamedTuple):
    """What one caller wants of a window's attention."""

    window: Window
    layers: list[int]
    heads: list[int]
    average_heads: bool
    unit_of_token: Ints

    def narrow(self, weights: Tensor) -> Tensor:
        """One layer's (heads, tokens, tokens) to (its heads, units, units)."""
        if self.heads != list(range(len(weights))):
            weights = weights[self.heads]
        if self.average_heads:
            weights = weights.mean(0, keepdim=True)
        if self.unit_of_token.max() + 1 == len(self.window):
            return weights
        members = F.one_hot(torch.from_numpy(self.unit_of_token)).to(weights)  # (tokens, units)
        return (members / members.sum(0)).T @ weights @ members


class AttentionLane(Lane[AttentionRequest, list[Floats]]):
    def __init__(self, model: Model) -> None:
        self._model = model

    @torch.no_grad()
    def compute(self, batch: Sequence[Rows[AttentionRequest]]) -> list[list[Floats]]:
        """For each request, the weights of each of its layers."""
        model, requests = self._model, [rows.item for rows in batch]
        windows, layers = [each.window for each in requests], {layer for each in requests for layer in each.layers}
        embeddings = model.embed(*(torch.from_numpy(ids).to(model.device) for ids in pack(windows)))
        kept = {
            (row, layer): requests[row].narrow(weights).cpu().numpy()
            for row, layer, weights in model.attentions(embeddings, [*map(len, windows)], layers)
            if layer in requests[row].layers
        }
        return [[kept[row, layer] for layer in request.layers] for row, request in enumerate(requests)]
