"""The Python client. It never imports torch."""

from igserve.client.aio import AsyncClient
from igserve.client.connection import Tls
from igserve.client.errors import IgserveError
from igserve.client.inputs import Input, Page, Pair, Text
from igserve.client.matrices import Attention, Comparison, Embedding, Unit
from igserve.client.results import (
    Coverage,
    Element,
    Explanation,
    Fragment,
    Inspection,
    Limits,
    Markup,
    Model,
    Node,
    Origin,
    Prediction,
    Progress,
    Span,
    Token,
    Update,
    Viewable,
    Window,
    Word,
)
from igserve.client.sync import Client

__all__ = [
    "AsyncClient",
    "Attention",
    "Client",
    "Comparison",
    "Coverage",
    "Element",
    "Embedding",
    "Explanation",
    "Fragment",
    "IgserveError",
    "Input",
    "Inspection",
    "Limits",
    "Markup",
    "Model",
    "Node",
    "Origin",
    "Page",
    "Pair",
    "Prediction",
    "Progress",
    "Span",
    "Text",
    "Tls",
    "Token",
    "Unit",
    "Update",
    "Window",
    "Word",
]


def _as_report(result: Viewable) -> str:
    from igserve.client.report import inline  # here, so that a client with no use for reports starts sooner

    return inline(result)


Viewable._repr_html_ = _as_report
