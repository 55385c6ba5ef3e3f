"""Inputs for the parity check, whose predictions also let a user see that the labels are in the right order."""

import html
from collections.abc import Sequence
from typing import NamedTuple

from igserve.runtime.bundle.manifest import InputFormat, Manifest
from igserve.v1 import explainer_pb2 as pb


class Sample(NamedTuple):
    name: str
    input: pb.Input


def _pair(first: str, second: str) -> Sample:
    return Sample(f"{first} / {second}", pb.Input(pair=pb.Pair(first=first, second=second)))


def _text(text: str) -> Sample:
    return Sample(text, pb.Input(text=text))


def _page(name: str, html: str) -> Sample:
    return Sample(name, pb.Input(page=pb.Page(html=html)))


_SHOP = """<!DOCTYPE html><html><head><title>Trail boots &amp; socks</title><style>p { margin: 0 }</style></head>
<body><script>if (1 < 2) track("view");</script><!-- price block --><h1>Waterproof trail boots</h1>
<p>Now <b>€89.00</b>, in stock<br>Free returns</p><ul><li>Size 41<li>Size 42</ul><buy-now>Add to cart</buy-now>"""
_THREAD = """<html><body><h1>Printer will not connect?</h1><div><span>Posted 2 days ago</span><p>Any ideas? Thanks!</p>
</div><div><span>Reply #1</span><p>Same here. Restarting the router fixed it.</p></div></body></html>"""
_TABLE = "".join(f"<tr><td>Part {number}</td><td>{7 * number} kg</td></tr>" for number in range(130))

_PAGES = [
    _page("a shop page for boots", _SHOP),
    _page("a forum thread about a printer", _THREAD),
    _page("a long table of parts", f"<html><body><table>{_TABLE}</table></body></html>"),
]
_TEXTS = [
    _pair("A dog runs across a field.", "An animal is outdoors."),
    _pair("A dog runs across a field.", "The dog is asleep indoors."),
    _pair("A dog runs across a field.", "The dog is chasing its owner's ball."),
    _text("What a wonderful café!"),
]
_WITH_NAMES = _text("Marie Curie left Warsaw in 1891 to study at the University of Paris.")
_SPELLINGS = "  McDonald's NAÏVE cafe\u0301\tﬁnds Ｗｉｄｅ  №1,\r\n東京で ประเทศ 👍🏽 3.14\u00a0km\u200b. "
_MARKERS_CHECKED = 20


def readable(manifest: Manifest) -> list[Sample]:
    if manifest.inputs.pages:
        return _PAGES
    return [_WITH_NAMES, _TEXTS[0], _TEXTS[-1]] if manifest.task == "token_labels" else _TEXTS


def awkward(markers: Sequence[str], input_format: InputFormat) -> list[Sample]:
    """Inputs on which each of a tokenizer's settings shows."""
    marked = "".join(f"a {marker} Dog{marker}runs " for marker in markers[:_MARKERS_CHECKED])
    short = {"a text in many spellings": _SPELLINGS} | ({"a text with the model's markers": marked} if marked else {})
    if input_format.pages:
        return [_page(name, f"<p>{html.escape(text)}") for name, text in short.items()]
    long = " ".join(map(str, range(input_format.max_length)))  # no part of it is like another
    return [
        *(Sample(name, pb.Input(text=text)) for name, text in short.items()),
        Sample("a text that must be cut", pb.Input(text=long)),
        Sample("a pair that must be cut", pb.Input(pair=pb.Pair(first="A dog runs.", second=long))),
    ]
