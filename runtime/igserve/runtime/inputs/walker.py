"""HTML to a Document, in linear time.

Models trained through transformers expect the tree that Beautiful Soup builds on `html.parser`: unclosed elements nest,
none are implied, and text is unescaped twice. So this follows that tree, and not a browser's.
"""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from html.entities import html5
from html.parser import HTMLParser

from igserve.runtime.bundle.manifest import NodePolicy
from igserve.runtime.inputs.document import HIDDEN_TAGS, ROOT, Document

_VOID_TAGS = frozenset({
    "area", "base", "basefont", "bgsound", "br", "col", "command", "embed", "frame", "hr", "image", "img", "input",
    "isindex", "keygen", "link", "menuitem", "meta", "nextid", "param", "source", "spacer", "track", "wbr",
})  # fmt: skip
_NUMBER = re.compile(r"[xX]([0-9a-fA-F]+)|[0-9]+")
_FREE_RESCANS = 10_000  # characters


def parse(source: str, policy: NodePolicy) -> Document:
    return _Walker(source, policy).walk()


def _without_rescans(parse_one: Callable[..., int]) -> Callable[..., int]:
    """Older Pythons search to the page's end for the end of a tag or comment, make text of one that has none, and
    search again for the next. Once that has cost two readings of the page, the rest of its kind are text at once."""

    def bounded(walker: "_Walker", start: int) -> int:
        rest = walker.rawdata
        if walker.searched_in_vain[parse_one] <= 2 * len(walker.source) + _FREE_RESCANS:
            if (end := parse_one(walker, start)) < 0:
                walker.searched_in_vain[parse_one] += len(rest) - start
            return end
        end = rest.find(">", start) + 1 if walker.position < walker.last_bracket else rest.find("<", start + 1)
        walker.handle_data(rest[start : (end := max(end, start + 1))])
        return end

    return bounded


class _Walker(HTMLParser):
    parse_starttag = _without_rescans(HTMLParser.parse_starttag)
    parse_endtag = _without_rescans(HTMLParser.parse_endtag)
    parse_comment = _without_rescans(HTMLParser.parse_comment)
    parse_pi = _without_rescans(HTMLParser.parse_pi)
    parse_html_declaration = _without_rescans(HTMLParser.parse_html_declaration)

    def __init__(self, source: str, policy: NodePolicy) -> None:
        super().__init__(convert_charrefs=False)
        self.source = source
        self.keeps_hidden = policy == "all"
        self.document = Document(source)
        self.elements = self.document.elements
        self.open_elements = [ROOT]
        self.open_tags = Counter[str]()
        self.void_tags_seen = Counter[str]()  # each excuses one end tag
        self.latest_children: dict[tuple[int, str], int] = {}
        self.pending_text: list[str] = []
        self.position = 0  # in the source, of what is being handled
        self.last_bracket = source.rfind(">")
        self.searched_in_vain: defaultdict[object, int] = defaultdict(int)  # characters, by the method that searched

    def walk(self) -> Document:
        self.feed(self.source)
        self.close()
        self._end_text()
        self.position = len(self.source)
        while len(self.open_elements) > 1:
            self._close_innermost()
        return self.document

    def updatepos(self, i: int, j: int) -> int:
        # Replaces the base class's line counting. Its buffer is always a tail of the source.
        self.position = len(self.source) - len(self.rawdata) + j
        return j

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        element = self._add_empty_element(tag)
        for attribute, value in attrs:
            if attribute == "id" and value:
                self.document.names[element] = f"#{value}"
            elif attribute == "class" and value and (classes := value.split(maxsplit=1)):
                self.document.names.setdefault(element, f".{classes[0]}")
        if tag in _VOID_TAGS:
            self.void_tags_seen[tag] += 1
        else:
            self.open_elements.append(element)
            self.open_tags[tag] += 1

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self._add_empty_element(tag)

    def handle_endtag(self, tag: str) -> None:
        if self.void_tags_seen[tag]:
            self.void_tags_seen[tag] -= 1
            return
        self._end_text()
        if self.open_tags[tag]:
            while self.elements.tags[element := self._close_innermost()] != tag:
                pass
            self.elements.ends[element] = self.source.find(">", self.position) + 1

    def handle_data(self, data: str) -> None:
        self.pending_text.append(data)

    def handle_entityref(self, name: str) -> None:
        self.pending_text.append(html5.get(f"{name};", f"&{name}"))

    def handle_charref(self, name: str) -> None:
        # `unescape` drops control characters and non-characters, which Beautiful Soup keeps.
        number = _NUMBER.match(name)
        assert number is not None
        code = int(number[1], 16) if number[1] else int(number[0])
        self.pending_text.append(html.unescape(f"&#{number[0]};") or chr(code))
        self.pending_text.append(name[number.end() :])  # newer Pythons pass on what follows a malformed one

    def handle_comment(self, data: str) -> None:
        self._end_text()
        self._add_fragment(data, is_markup=True)

    def handle_pi(self, data: str) -> None:
        self.handle_comment(data)

    def handle_decl(self, decl: str) -> None:
        self.handle_comment(decl[len("DOCTYPE ") :])

    def unknown_decl(self, data: str) -> None:
        self.handle_comment(data[len("CDATA[") :] if data.upper().startswith("CDATA[") else data)

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        try:
            return super().parse_marked_section(i, report)
        except AssertionError:  # older Pythons reject "<![word]>", which browsers read as a comment
            return self.parse_bogus_comment(i, report)

    def _add_empty_element(self, tag: str) -> int:
        self._end_text()
        parent, subscripts = self.open_elements[-1], self.elements.subscripts
        element = self.elements.add(parent, tag, 0)
        if (previous := self.latest_children.get((parent, tag))) is not None:
            subscripts[previous] = subscripts[previous] or 1
            subscripts[element] = subscripts[previous] + 1
        self.latest_children[parent, tag] = element
        self.elements.starts.append(self.position)
        self.elements.ends.append(self.position + len(self.get_starttag_text() or ""))
        return element

    def _close_innermost(self) -> int:
        element = self.open_elements.pop()
        self.open_tags[self.elements.tags[element]] -= 1
        self.elements.ends[element] = self.position
        return element

    def _end_text(self) -> None:
        if self.pending_text:
            self._add_fragment("".join(self.pending_text), is_markup=False)
            self.pending_text.clear()

    def _add_fragment(self, text: str, is_markup: bool) -> None:
        owner = self.open_elements[-1]
        if owner == ROOT:
            if not is_markup and (text := text.strip().strip("\ufeff")):
                self.document.strays.append((len(self.elements.tags), text))
            return
        hidden = is_markup or self.elements.tags[owner] in HIDDEN_TAGS
        if (self.keeps_hidden or not hidden) and (text := html.unescape(text).strip()):
            self.document.add_fragment(text, owner, hidden)
