"""What can be sent to a model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from igserve.client.errors import invalid
from igserve.v1 import explainer_pb2 as pb


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Pair:
    first: str
    second: str


@dataclass(frozen=True)
class Page:
    """HTML, as text or as bytes in any encoding; or nodes that are already extracted, each with its XPath."""

    html: str | bytes | None = None
    _: KW_ONLY
    charset: str | None = None
    nodes: Sequence[str] | None = None
    xpaths: Sequence[str] | None = None


Input = Text | Pair | Page


def to_message(item: Input) -> pb.Input:
    try:
        match item:
            case Text(str(text)):
                return pb.Input(text=text)
            case Pair(str(first), str(second)):
                return pb.Input(pair=pb.Pair(first=first, second=second))
            case Page(str(html), nodes=None, xpaths=None):
                return pb.Input(page=pb.Page(html=html))
            case Page(bytes(data), nodes=None, xpaths=None):
                return pb.Input(page=pb.Page(data=data, charset=item.charset))
            case Page(None, nodes=[*nodes], xpaths=[*xpaths]):
                return pb.Input(page=pb.Page(extracted=pb.ExtractedNodes(texts=nodes, xpaths=xpaths)))
    except (TypeError, ValueError) as error:
        raise invalid(f"the input is not valid text: {error}") from error
    raise invalid("an input is Text(str), Pair(str, str), Page(str or bytes), or Page(nodes=[...], xpaths=[...])")
