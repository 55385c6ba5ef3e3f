"""Elements to MarkupLM's two XPath tensors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from igserve.runtime.bundle.manifest import XPathVocabulary
from igserve.runtime.inputs.document import ROOT, Elements


class XPathTable(NamedTuple):
    """Each is (nodes + 1, depth). The last row is the padding XPath, so that node -1 selects it."""

    tags: NDArray[np.int32]
    subscripts: NDArray[np.int32]


def xpath_table(elements: Elements, nodes: list[int], vocabulary: XPathVocabulary) -> XPathTable:
    """`nodes` are the elements that get a row."""
    deepest_seen: list[int] = []  # the element itself, or its ancestor at the model's greatest depth
    for element, parent in enumerate(elements.parents):
        deepest_seen.append(element if elements.depths[element] <= vocabulary.max_depth else deepest_seen[parent])

    parents, depth_of = np.array(elements.parents), np.array(elements.depths) - 1
    tag_ids = np.array([vocabulary.tags.get(tag, vocabulary.unknown_tag) for tag in elements.tags])
    subscript_ids = np.minimum(elements.subscripts, vocabulary.max_subscript)
    shape = len(nodes) + 1, vocabulary.max_depth
    table = XPathTable(np.full(shape, vocabulary.pad_tag, np.int32), np.full(shape, vocabulary.pad_subscript, np.int32))

    rows, steps = np.arange(len(nodes)), np.array(deepest_seen)[nodes]
    while len(rows):  # all nodes climb together
        table.tags[rows, depth_of[steps]] = tag_ids[steps]
        table.subscripts[rows, depth_of[steps]] = subscript_ids[steps]
        climbing = parents[steps] != ROOT
        rows, steps = rows[climbing], parents[steps[climbing]]
    return table
