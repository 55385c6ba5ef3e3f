"""Sizes past which a request is refused. ListModels reports them."""

from igserve.runtime.errors import InvalidInputError
from igserve.v1 import explainer_pb2 as pb

LIMITS = pb.Limits(
    request_bytes=64 * 2**20,
    inputs_per_call=10_000,
    text_characters=1_000_000,
    page_bytes=16 * 2**20,
    page_nodes=500_000,
    page_depth=10_000,
    page_windows=16_384,
    xpath_characters=128_000_000,
    steps=2048,
    vector_bytes=2**30,
    attention_bytes=2**29,
)

_COUNTED = {
    "inputs_per_call": "inputs in one call",
    "text_characters": "characters in the text or pair",
    "page_bytes": "bytes in the page",
    "page_nodes": "elements, or pieces of text, in the page",
    "page_depth": "nested elements in the page, of those that need an end tag",
    "page_windows": "windows to read, which max_windows can lower",
    "xpath_characters": "characters in the page's XPaths",
    "steps": "steps",
    "vector_bytes": "bytes of vectors for one input",
    "attention_bytes": "bytes of attention weights, which layers, heads, average_heads or level can lower",
}


def check(name: str, amount: int) -> None:
    if amount > (limit := getattr(LIMITS, name)):
        raise InvalidInputError(f"too many {_COUNTED[name]}: {amount:,}, and the limit ({name}) is {limit:,}")
