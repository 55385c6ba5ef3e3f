"""The Python client. It never imports torch."""

from igserve.client.aio import AsyncClient
from igserve.client.errors import IgserveError
from igserve.client.inputs import Input, Page, Pair, Text
from igserve.client.results import (
    Coverage,
    Explanation,
    Inspection,
    Model,
    Node,
    Origin,
    Prediction,
    Progress,
    Token,
    Update,
    Window,
    Word,
)
from igserve.client.sync import Client

__all__ = [
    "AsyncClient",
    "Client",
    "Coverage",
    "Explanation",
    "IgserveError",
    "Input",
    "Inspection",
    "Model",
    "Node",
    "Origin",
    "Page",
    "Pair",
    "Prediction",
    "Progress",
    "Text",
    "Token",
    "Update",
    "Window",
    "Word",
]
