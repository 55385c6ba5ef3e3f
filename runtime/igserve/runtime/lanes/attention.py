"""Passes that keep the attention weights. Each layer's are narrowed and pooled as soon as they exist."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.inputs.window import Window, pack
from igserve.runtime.models.bert.model import Companion
from igserve.runtime.models.bert.packed import Block, PackedBatch
from igserve.runtime.models.ops.attention import weights_of
from igserve.runtime.scheduling.scheduler import Lane, Slice


class Look(NamedTuple):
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


class AttentionLane(Lane[Look, list[Floats]]):
    def __init__(self, companion: Companion) -> None:
        self._companion = companion

    @torch.no_grad()
    def compute(self, slices: Sequence[Slice[Look]]) -> list[list[Floats]]:
        """For each look, the weights of each of its layers."""
        looks = [piece.item for piece in slices]
        tokens, xpaths = (
            torch.from_numpy(ids).to(self._companion.device) for ids in pack([look.window for look in looks])
        )
        hidden = self._companion.start_forward(tokens, xpaths, torch.float32)
        blocks = [Block(1, len(look.window)) for look in looks]
        kept: list[dict[int, Floats]] = [{} for _ in looks]
        seen: list[Tensor] = []

        def watched_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            weights = weights_of(query, key)
            seen.append(weights[0])
            return weights @ value

        wanted = {layer for look in looks for layer in look.layers}
        for number, layer in enumerate(self._companion.layers[: max(wanted) + 1]):
            hidden = layer(hidden, PackedBatch(blocks, watched_attention) if number in wanted else PackedBatch(blocks))
            for look, own, weights in zip(looks, kept, seen, strict=False):
                if number in look.layers:
                    own[number] = look.narrow(weights).cpu().numpy()
            seen.clear()
        return [[own[number] for number in look.layers] for look, own in zip(looks, kept, strict=True)]
