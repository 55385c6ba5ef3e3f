"""A page's markup, rebuilt from the server's tables so that it is inert: known tags, no attributes, escaped text."""

from collections.abc import Iterator, Mapping
from heapq import merge
from html import escape

from igserve.client.results import Element, Fragment, Markup

# The report's own frame uses only `main` and `article`, which no end tag from here can close.
_KEPT_TAGS = frozenset({
    "a", "b", "blockquote", "caption", "code", "dd", "del", "div", "dl", "dt", "em", "h1", "h2", "h3", "h4", "h5", "h6",
    "i", "li", "ol", "p", "pre", "ruby", "rt", "s", "small", "strong", "sub", "sup", "table", "tbody", "td", "tfoot",
    "th", "thead", "tr", "u", "ul",
})  # fmt: skip
_BLOCK_TAGS = frozenset({
    "address", "article", "aside", "body", "center", "details", "dialog", "fieldset", "figcaption", "figure", "footer",
    "form", "head", "header", "legend", "main", "menu", "nav", "script", "section", "style", "summary", "title",
})  # fmt: skip
_BREAKS = frozenset({"br", "hr"})
_SELF_ENDING = frozenset({"dd", "dt", "li", "p", "td", "th", "tr"})  # a browser ends each at the next one's start
_DEEPEST = 200  # a browser's parser slows with depth, and nothing more can be seen
_HIDDEN_CHARACTERS = 160  # of a script or a style


def rebuilt(markup: Markup, tints: Mapping[int, str]) -> str:
    """`tints` are the nodes' colours. Each piece of text that was read names its element in `data-element`."""
    pieces: list[str] = []
    opened: dict[int, str] = {}  # outermost first, with the end tag of each

    def enter(index: int | None) -> None:
        missing = []
        while index is not None and index not in opened:
            missing.append(index)
            index = markup.elements[index].parent
        while opened and next(reversed(opened)) != index:
            pieces.append(opened.popitem()[1])
        for index in reversed(missing):
            tag, is_shallow = _shown_tag(markup.elements[index].tag), len(opened) < _DEEPEST
            pieces.append(f"<{tag}>" if tag and (is_shallow or tag in _SELF_ENDING) else "")
            opened[index] = f"</{tag}>" if tag and is_shallow else ""

    for item in _worth_showing(markup):
        if isinstance(item, Fragment):
            enter(item.element)
            node = None if item.element is None else markup.elements[item.element].node
            pieces.append(_text(item, "" if node is None else tints.get(node, "")))
        elif markup.elements[item].tag in _BREAKS:
            enter(markup.elements[item].parent)
            pieces.append(f"<{markup.elements[item].tag}>")
        else:
            enter(item)
    enter(None)
    return "".join(pieces)


def tree(markup: Markup) -> dict[int, tuple[int | None, str, int | None, float | None]]:
    """For the report's script: the parent, name, node and total of each element that holds text which was read."""
    used = [element.node is not None for element in markup.elements]
    for index, element in reversed(list(enumerate(markup.elements))):
        if used[index] and element.parent is not None:
            used[element.parent] = True
    return {i: (e.parent, _name(e), e.node, e.score) for i, e in enumerate(markup.elements) if used[i]}


def _name(element: Element) -> str:
    return element.tag + (element.name[:60] or (f"[{element.subscript}]" if element.subscript else ""))


def _worth_showing(markup: Markup) -> Iterator[Fragment | int]:
    """In order: the text, and the elements that shape a page even when they are empty."""
    shapers = ((index + 0.5, index) for index, e in enumerate(markup.elements) if e.tag in ("br", "hr", "td", "th"))
    texts = ((f.elements_before, f) for f in markup.fragments if f.characters_read or not f.hidden)
    places: Iterator[tuple[float, Fragment | int]] = iter(merge(shapers, texts, key=lambda placed: placed[0]))
    return (item for _, item in places)


def _shown_tag(tag: str) -> str | None:
    return tag if tag in _KEPT_TAGS else "div" if tag in _BLOCK_TAGS else None


def _text(fragment: Fragment, tint: str) -> str:
    read, unread = fragment.text[: fragment.characters_read], fragment.text[fragment.characters_read :]
    if fragment.hidden:
        read, unread = read[:_HIDDEN_CHARACTERS] + "…" * (len(fragment.text) > min(len(read), _HIDDEN_CHARACTERS)), ""
    kind, style = ' class="hidden"' * fragment.hidden, f' style="background:{tint}"' if tint else ""
    shown = f'<span data-element="{fragment.element}"{kind}{style}>{escape(read)}</span>' if read else ""
    return shown + (f'<span class="unread">{escape(unread)}</span> ' if unread else " ")
