"""Ids to vectors. This is where the families differ."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.models.bert.plain import LayerNorm, Linear
from igserve.runtime.models.weights import Weights, affine, frozen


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
        structure = None if self.xpaths is None else self.xpaths(*xpath_ids)
        return self._combine(input_ids, token_type_ids, self.positions[: input_ids.shape[1]], structure)

    def packed(self, tokens: Tensor, xpaths: Tensor) -> Tensor:
        """`pack`'s arrays to (..., hidden). XPaths are costly, so each is embedded once for all its tokens."""
        ids, token_types, positions, xpath_rows, is_kept = tokens.unbind(-1)
        structure = None if self.xpaths is None else self.xpaths(*xpaths[None].unbind(2))[0][xpath_rows]
        return self._combine(ids, token_types, self.positions[positions], structure) * is_kept[..., None]

    def _combine(self, ids: Tensor, token_types: Tensor, positions: Tensor, structure: Tensor | None) -> Tensor:
        vectors = F.embedding(ids, self.words) + F.embedding(token_types, self.token_types) + positions
        embeddings: Tensor = self.norm(vectors if structure is None else vectors + structure)
        return embeddings
