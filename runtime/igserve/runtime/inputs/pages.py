"""A page, in any of the forms it may be sent in, to a Document."""

from functools import partial

import chardet

from igserve.runtime import limits
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs import walker
from igserve.runtime.inputs.document import Document, from_extracted
from igserve.runtime.manifest import NodePolicy
from igserve.v1 import explainer_pb2 as pb

# No page is in these two, and chardet takes some Latin-1 and ASCII pages for them.
_detect = partial(chardet.detect, prefer_superset=True, exclude_encodings=["iso-8859-3", "utf-7"])


def to_document(page: pb.Page, policy: NodePolicy) -> Document:
    limits.check("page_bytes", page.ByteSize())
    if page.HasField("extracted"):
        return from_extracted(page.extracted.texts, page.extracted.xpaths)
    source = source_of(page)
    if not source.strip():
        raise InvalidInputError("the page is empty")
    try:
        return walker.parse(source, policy)
    except ValueError as error:  # a character reference with thousands of digits
        raise InvalidInputError(f"the page cannot be parsed: {error}") from error


def source_of(page: pb.Page) -> str:
    if not (data := page.data):
        return page.html
    if not (charset := page.charset or _detect(data, max_bytes=len(data))["encoding"]):
        raise InvalidInputError("the page's bytes are not text; if they are, name the charset")
    try:
        return data.decode(charset, errors="replace").encode(errors="replace").decode()  # UTF-7 can give surrogates
    except (LookupError, ValueError) as error:
        raise InvalidInputError(f"unknown charset {charset!r}") from error
