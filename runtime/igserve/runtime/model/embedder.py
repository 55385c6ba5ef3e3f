"""Ids to vectors. This is where the families differ."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igserve.runtime.manifest import Architecture
from igserve.runtime.model.plain import LayerNorm, Linear
from igserve.runtime.model.weights import Weights, affine, frozen


class XPathEmbedder(nn.Module):
    """MarkupLM's XPath vectors. Its tables, one for each depth, are read as one."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        tags, subscripts = weights["embed.xpath.tags"], weights["embed.xpath.subscripts"]  # (depth, ids, unit)
        depths = torch.arange(len(tags), device=tags.device)
        self.tags, self.tag_offsets = frozen(tags.flatten(0, 1)), frozen(depths * tags.shape[1])
        self.subscripts, self.subscript_offsets = frozen(subscripts.flatten(0, 1)), frozen(depths * subscripts.shape[1])
        self.up = Linear(affine(weights, "embed.xpath.up"))
        self.down = Linear(affine(weights, "embed.xpath.down"))

    def forward(self, tags: Tensor, subscripts: Tensor) -> Tensor:
        units = F.embedding(tags + self.tag_offsets, self.tags)  # (batch, length, depth, unit)
        units = units + F.embedding(subscripts + self.subscript_offsets, self.subscripts)
        vectors: Tensor = self.down(self.up(units.flatten(2)).relu())
        return vectors


class Embedder(nn.Module):
    """Positions count from the left whatever the ids are, so a baseline made of padding keeps the input's."""

    def __init__(self, shape: Architecture, weights: Weights) -> None:
        super().__init__()
        self.words = frozen(weights["embed.words"])
        self.positions = frozen(weights["embed.positions"])
        self.token_types = frozen(weights["embed.token_types"])
        self.xpaths = XPathEmbedder(weights) if "embed.xpath.tags" in weights else None
        self.norm = LayerNorm(affine(weights, "embed.norm"), shape.layer_norm_eps)

    def forward(self, input_ids: Tensor, token_type_ids: Tensor, *xpath_ids: Tensor) -> Tensor:
        """(batch, length) ids, and for pages (batch, length, depth) tags and subscripts, to (batch, length, hidden)."""
        vectors = F.embedding(input_ids, self.words) + F.embedding(token_type_ids, self.token_types)
        vectors = vectors + self.positions[: input_ids.shape[1]]
        if self.xpaths is not None:
            vectors = vectors + self.xpaths(*xpath_ids)
        embeddings: Tensor = self.norm(vectors)
        return embeddings
