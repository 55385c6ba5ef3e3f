"""A page, in any of the forms it may be sent in, to a Document."""

import re
from typing import NamedTuple

from w3lib.encoding import html_to_unicode, resolve_encoding

from igserve.runtime import limits
from igserve.runtime.bundle.manifest import NodePolicy
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs import walker
from igserve.runtime.inputs.document import Document, from_extracted
from igserve.v1 import explainer_pb2 as pb

# By how they start. Each has enough that looks like tags to be classified otherwise.
_NOT_HTML = {
    "an MHTML archive or a mail message; save it as HTML": re.compile(r"(?i)([\w-]+:.*\n([ \t].*\n)*)*?MIME-Version:"),
    "a PDF file": re.compile("%PDF-"),
    "not text; if it is, name its charset": re.compile(r"(?![\s\0]*<[!?a-zA-Z])[^\0]*\0"),
}
_CHARACTERS_SNIFFED = 4096


class Decoded(NamedTuple):
    source: str
    encoding: str = ""  # empty if the page came as text
    undecodable: int = 0


def to_document(page: pb.Page, policy: NodePolicy) -> tuple[Document, Decoded]:
    limits.check("page_bytes", page.ByteSize())
    decoded = decode(page)
    if page.HasField("extracted"):
        return from_extracted(page.extracted.texts, page.extracted.xpaths), decoded
    if not decoded.source.strip():
        raise InvalidInputError("the page is empty")
    for kind, start in _NOT_HTML.items():
        if start.match(decoded.source, 0, _CHARACTERS_SNIFFED):
            raise InvalidInputError(f"the page is {kind}")
    try:
        return walker.parse(decoded.source, policy), decoded
    except ValueError as error:  # a character reference with thousands of digits
        raise InvalidInputError(f"the page cannot be parsed: {error}") from error


def decode(page: pb.Page) -> Decoded:
    if not (data := page.data):
        return Decoded(page.html)
    charset = resolve_encoding(page.charset)
    if page.charset and not charset:
        raise InvalidInputError(f"unknown charset {page.charset!r}; use a name that browsers know, such as utf-8")
    encoding, source = html_to_unicode(charset and f"text/html; charset={charset}", data)
    written_so = data.count("\ufffd".encode(encoding)) if encoding.startswith("utf") else 0
    return Decoded(source, encoding, max(0, source.count("\ufffd") - written_so))
