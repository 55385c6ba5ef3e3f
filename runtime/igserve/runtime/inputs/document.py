"""A page as a table of elements and a list of text fragments."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from igserve.runtime import limits
from igserve.runtime.errors import InvalidInputError

ROOT = -1
HIDDEN_TAGS = frozenset({"script", "style"})

# Valid HTML leaves these unclosed, and then each one nests in the one before it.
_OPTIONAL_END_TAGS = frozenset({
    "caption", "colgroup", "dd", "dt", "li", "optgroup", "option", "p", "rp", "rt", "tbody", "td", "tfoot", "th",
    "thead", "tr",
})  # fmt: skip
_DEEPEST_WHOLE_XPATH = 512
_FIRST_STEPS, _LAST_STEPS = 64, 4  # of a clipped path; the former include the 50 that MarkupLM reads
_XPATH_STEP = re.compile(r"([^\[\]]+)(?:\[(\d{1,9})\])?")


@dataclass
class Elements:
    """Columns, a row for each element, parents before children. Paths are parent links, so size stays linear."""

    parents: list[int] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    subscripts: list[int] = field(default_factory=list)  # from 1 among siblings of one tag; 0 if it has none
    starts: list[int] = field(default_factory=list)  # in the source; empty if there is none
    ends: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)  # from 1
    _nestings: list[int] = field(default_factory=list)  # the depth, less the elements that need no end tag
    _heads: list[int] = field(default_factory=list)  # the element itself, or where a clipped path's first part ends
    _last_xpath: str = ""
    _lengths_in_last_xpath: dict[int, int] = field(default_factory=lambda: {ROOT: 0})  # outermost element first

    def add(self, parent: int, tag: str, subscript: int) -> int:
        element = len(self.tags)
        depth, nesting = (0, 0) if parent == ROOT else (self.depths[parent], self._nestings[parent])
        nesting += tag not in _OPTIONAL_END_TAGS
        limits.check("page_nodes", element + 1)
        limits.check("page_depth", nesting)
        self.parents.append(parent)
        self.tags.append(tag)
        self.subscripts.append(subscript)
        self.depths.append(depth + 1)
        self._nestings.append(nesting)
        self._heads.append(element if depth < _FIRST_STEPS else self._heads[parent])
        return element

    def is_clipped(self, element: int) -> bool:
        return self.depths[element] > _DEEPEST_WHOLE_XPATH

    def xpath(self, element: int) -> str:
        """A very deep one has the number of its middle steps in their place, so that replies grow linearly."""
        if not self.is_clipped(element):
            return self._whole_xpath(element)
        return self._whole_xpath(self._heads[element]) + self._clipped_end(element)

    def check_xpath_characters(self, elements: Iterable[int]) -> None:
        lengths: list[int] = []
        for element, parent in enumerate(self.parents):
            lengths.append(len(self._step(element)) + (0 if parent == ROOT else lengths[parent]))
        total = 0
        for each in elements:
            total += (
                lengths[self._heads[each]] + len(self._clipped_end(each)) if self.is_clipped(each) else lengths[each]
            )
            limits.check("xpath_characters", total)

    def _whole_xpath(self, element: int) -> str:
        """In time that goes with the distance from the last one asked for, and not with the depth."""
        steps, lengths = [], self._lengths_in_last_xpath
        while element not in lengths:
            steps.append((element, self._step(element)))
            element = self.parents[element]
        while next(reversed(lengths)) != element:
            lengths.popitem()
        shared = length = lengths[element]
        for below, step in reversed(steps):
            lengths[below] = length = length + len(step)
        self._last_xpath = self._last_xpath[:shared] + "".join(step for _, step in reversed(steps))
        return self._last_xpath

    def _clipped_end(self, element: int) -> str:
        last_steps = ""
        for _ in range(_LAST_STEPS):
            last_steps, element = self._step(element) + last_steps, self.parents[element]
        return f"/…{self.depths[element] - _FIRST_STEPS}…{last_steps}"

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
        limits.check("page_nodes", len(self.fragments) + 1)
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
