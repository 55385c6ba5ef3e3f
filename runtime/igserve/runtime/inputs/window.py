"""One sequence as the model sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from igserve.runtime.arrays import Flags, Ints
from igserve.runtime.inputs.xpath_ids import XPathTable

NO_NODE = -1
ID_NAMES = ("input_ids", "token_type_ids", "xpath_tags_seq", "xpath_subs_seq")  # as in transformers


class Readout(NamedTuple):
    """How a model that labels tokens gives one row of logits: as the mean of these tokens' logits for these outputs."""

    positions: Ints  # (tokens,)
    outputs: Ints  # (tokens, the row's logits)


@dataclass(frozen=True)
class Window:
    ids: Ints  # this and the next three: (length,)
    token_types: Ints
    is_content: Flags  # false for special tokens
    nodes: Ints  # NO_NODE for special tokens, and outside pages
    xpaths: XPathTable | None  # shared by a page's windows
    zeroed: bool = False  # its embeddings are all zero, whatever the ids
    readout: Readout | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def model_inputs(self) -> list[Ints]:
        """The arguments of `embed`, without the batch dimension."""
        return [self.ids, self.token_types, *(column[self.nodes] for column in self.xpaths or ())]

    def first(self, count: int) -> Self:
        columns = "ids", "token_types", "is_content", "nodes"
        return replace(self, **{name: getattr(self, name)[:count] for name in columns})

    def without_structure(self) -> Self:
        return replace(self, nodes=np.full_like(self.nodes, NO_NODE))

    def holding(self, side: int) -> Self:
        """Of a pair: that side counts as special, so a baseline leaves it as it is."""
        side_of_token = (np.diff(self.is_content.astype(int), prepend=0) == 1).cumsum() - 1
        return replace(self, is_content=self.is_content & (side_of_token != side))

    def filled_with(self, token: int) -> Self:
        return replace(self, ids=np.where(self.is_content, token, self.ids))


def pad(windows: Sequence[Window]) -> tuple[list[Ints], Ints]:
    """The arguments of `embed`, and the attention mask. Padding is masked, so any valid id serves."""
    lengths = np.array([len(window) for window in windows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    inputs: list[Ints] = []
    for rows in zip(*(window.model_inputs() for window in windows), strict=True):
        padded = np.zeros(mask.shape + rows[0].shape[1:], np.int64)
        padded[mask] = np.concatenate(rows)
        inputs.append(padded)
    return inputs, mask.astype(np.int64)


def pack(windows: Sequence[Window]) -> tuple[Ints, Ints]:
    """The windows end to end, as (tokens, 5): id, type, position, XPath row, and whether it is not zeroed. And the
    XPaths that they use, as (rows, 2, depth): tags and subscripts."""
    lengths = np.array([len(window) for window in windows])
    tokens = np.zeros((lengths.sum(), 5), np.int64)
    tokens[:, 0] = np.concatenate([window.ids for window in windows])
    tokens[:, 1] = np.concatenate([window.token_types for window in windows])
    tokens[:, 2] = np.arange(len(tokens)) - (lengths.cumsum() - lengths).repeat(lengths)
    tokens[:, 4] = np.repeat([not window.zeroed for window in windows], lengths)
    tables, rows, count = [], [], 0
    for window in windows:
        if window.xpaths:
            nodes, own_rows = np.unique(window.nodes, return_inverse=True)
            tables.append(np.stack([column[nodes] for column in window.xpaths], axis=1))
            rows.append(count + own_rows)
            count += len(nodes)
    if not tables:
        return tokens, np.zeros((0, 2, 0), np.int64)
    tokens[:, 3] = np.concatenate(rows)
    return tokens, np.concatenate(tables, dtype=np.int64)
