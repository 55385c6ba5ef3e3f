"""A whole page for clients to draw, so that none of them needs an HTML parser."""

from collections.abc import Mapping, Sequence
from heapq import merge
from itertools import zip_longest

from igserve.runtime.inputs.document import ROOT, Document
from igserve.v1 import explainer_pb2 as pb


def describe_markup(document: Document, fragments_read: Sequence[str], node_of_element: Mapping[int, int]) -> pb.Markup:
    markup, table = pb.Markup(source=document.source), document.elements
    for index, (parent, tag, subscript) in enumerate(zip(table.parents, table.tags, table.subscripts, strict=True)):
        element = markup.elements.add(
            parent=None if parent == ROOT else parent,
            tag=tag,
            subscript=subscript,
            name=document.names.get(index),
            node=node_of_element.get(index),
        )
        if table.starts:
            element.start, element.end = table.starts[index], table.ends[index]

    columns = document.fragments, document.owners, document.elements_before, document.hidden, map(len, fragments_read)
    owned = (
        pb.Fragment(text=text, element=owner, elements_before=before, hidden=hidden, characters_read=read)
        for text, owner, before, hidden, read in zip_longest(*columns)
    )
    strays = (pb.Fragment(text=text, elements_before=before) for before, text in document.strays)
    markup.fragments.extend(merge(owned, strays, key=lambda fragment: fragment.elements_before))
    return markup


def roll_up(markup: pb.Markup, node_scores: Sequence[float]) -> None:
    """Gives each element the total of the nodes in and below it."""
    for element in reversed(markup.elements):
        if element.HasField("node"):
            element.score += node_scores[element.node]
        if element.HasField("score") and element.HasField("parent"):
            markup.elements[element.parent].score += element.score
