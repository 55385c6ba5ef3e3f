"""A page as a table of elements and a list of text fragments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from igserve.runtime.errors import InvalidInputError

ROOT = -1
HIDDEN_TAGS = frozenset({"script", "style"})

_XPATH_STEP = re.compile(r"([^\[\]]+)(?:\[(\d{1,9})\])?")


@dataclass
class Elements:
    """Columns, a row for each element, parents before children. Paths are parent links, so size stays linear."""

    parents: list[int] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    subscripts: list[int] = field(default_factory=list)  # from 1 among siblings of one tag; 0 if it has none
    starts: list[int] = field(default_factory=list)  # in the source; empty if there is none
    ends: list[int] = field(default_factory=list)

    def add(self, parent: int, tag: str, subscript: int) -> int:
        self.parents.append(parent)
        self.tags.append(tag)
        self.subscripts.append(subscript)
        return len(self.tags) - 1

    def xpath(self, element: int) -> str:
        steps = []
        while element != ROOT:
            steps.append(self._step(element))
            element = self.parents[element]
        return "".join(reversed(steps))

    def xpath_lengths(self) -> list[int]:
        lengths: list[int] = []
        for element, parent in enumerate(self.parents):
            lengths.append(len(self._step(element)) + (0 if parent == ROOT else lengths[parent]))
        return lengths

    def _step(self, element: int) -> str:
        tag, subscript = self.tags[element], self.subscripts[element]
        return f"/{tag}[{subscript}]" if subscript else f"/{tag}"


@dataclass
class Document:
    source: str = ""
    elements: Elements = field(default_factory=Elements)
    names: dict[int, str] = field(default_factory=dict)  # of the elements that have one: "#id", or else ".class"
    strays: list[tuple[int, str]] = field(default_factory=list)  # text outside every element, after so many of them
    fragments: list[str] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)  # each fragment's element
    hidden: list[bool] = field(default_factory=list)  # whether it is script, style, comment or declaration
    elements_before: list[int] = field(default_factory=list)

    def add_fragment(self, text: str, owner: int, hidden: bool) -> None:
        self.fragments.append(text)
        self.owners.append(owner)
        self.hidden.append(hidden)
        self.elements_before.append(len(self.elements.tags))


def from_extracted(texts: Sequence[str], xpaths: Sequence[str]) -> Document:
    """The caller has chosen the nodes, so all are kept. Texts with one XPath are fragments of one element."""
    if len(texts) != len(xpaths):
        raise InvalidInputError(f"the page has {len(texts)} nodes but {len(xpaths)} XPaths")
    document = Document()
    children: dict[tuple[int, str], int] = {}
    for index, (text, xpath) in enumerate(zip(texts, xpaths, strict=True)):
        element = ROOT
        for step in filter(None, map(str.strip, xpath.split("/"))):
            if (element, step) not in children:
                if not (match := _XPATH_STEP.fullmatch(step)):
                    raise InvalidInputError(f"node {index} has an XPath step that is not tag or tag[number]: {step!r}")
                children[element, step] = document.elements.add(element, match[1], int(match[2] or 0))
            element = children[element, step]
        if element == ROOT:
            raise InvalidInputError(f"node {index} has an empty XPath")
        document.add_fragment(text, element, document.elements.tags[element] in HIDDEN_TAGS)
    return document
