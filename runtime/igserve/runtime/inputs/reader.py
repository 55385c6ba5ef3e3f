"""A request's input to a Reading, for one model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from igserve.runtime import limits
from igserve.runtime.arrays import Ints
from igserve.runtime.bundle.manifest import InputFormat, PagePolicy
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs.markup import describe_markup
from igserve.runtime.inputs.pages import to_document
from igserve.runtime.inputs.reading import Nodes, Reading
from igserve.runtime.inputs.tokenizing import Tokens, open_tokenizer, tokenize
from igserve.runtime.inputs.window import NO_NODE, Window
from igserve.runtime.inputs.xpath_ids import XPathTable, xpath_table
from igserve.v1 import explainer_pb2 as pb


class Reader:
    def __init__(self, tokenizer_json: str, input_format: InputFormat) -> None:
        self.format = input_format
        self.tokenizer = open_tokenizer(tokenizer_json)

    def __reduce__(self) -> tuple[type[Self], tuple[str, InputFormat]]:
        # A pickled Tokenizer forgets `encode_special_tokens`.
        return type(self), (self.tokenizer.to_str(), self.format)

    def read(self, item: pb.Input, options: pb.ReadOptions) -> Reading:
        kind = item.WhichOneof("kind")
        if kind is None:
            raise InvalidInputError("the request has no input")
        if options.HasField("max_windows") and options.max_windows == 0:
            raise InvalidInputError("max_windows must be at least 1")
        if policy := self.format.pages:
            if kind != "page":
                raise InvalidInputError(f"this model reads pages, and was sent a {kind}")
            return self._read_page(item.page, policy, options)
        if kind == "page":
            raise InvalidInputError("this model reads texts and pairs, and was sent a page")
        if kind == "pair":
            sides = {"pair's first text": item.pair.first, "pair's second text": item.pair.second}
            return self._read_texts(kind, sides, options)
        return self._read_texts(kind, {"text": item.text}, options)

    def read_with(self, item: pb.Input, options: pb.ReadOptions, hypotheses: Sequence[str]) -> Reading:
        """A text that is cut is cut alike for all hypotheses, so that their scores can be compared."""
        if not hypotheses:
            return self.read(item, options)
        if item.WhichOneof("kind") != "text" or self.format.pages:
            raise InvalidInputError("candidates go with a lone text, on a model that reads pairs")
        tokens, counts = tokenize(self.tokenizer, hypotheses)
        if (taken := int(counts.max()) + len(self.format.special.between)) >= self.format.max_length - 2:
            raise InvalidInputError(
                f"a candidate in its template has {counts.max():,} tokens, and leaves the text none"
            )
        reading = self._read_texts("text", {"text": item.text}, options, taken)
        pairs = [
            self._window([reading.tokens.ids, ids], NO_NODE, None) for ids in np.split(tokens.ids, counts.cumsum()[:-1])
        ]
        return replace(reading, with_hypotheses=[window.holding(side=1) for window in pairs])

    def filler_window(self, length: int) -> Window:
        """Of no meaning, for a warm-up; shorter if the model's windows are."""
        filler = "a " * length
        item = pb.Input(page=pb.Page(html=f"<p>{filler}")) if self.format.pages else pb.Input(text=filler)
        return self.read(item, pb.ReadOptions(truncate=True)).windows[0].first(length)

    def _read_texts(self, kind: str, sides: dict[str, str], options: pb.ReadOptions, taken: int = 0) -> Reading:
        """So many of the window's tokens are `taken` by what is to follow."""
        texts = list(sides.values())
        limits.check("text_characters", sum(map(len, texts)))
        tokens, counts = tokenize(self.tokenizer, texts)
        for (name, text), count in zip(sides.items(), counts, strict=True):
            if not count or text.isspace():
                raise InvalidInputError(f"the {name} is empty")

        total = int(counts.sum())
        room = self.format.max_length - 2 - taken - (len(texts) - 1) * len(self.format.special.between)
        if total > room and kind == "text" and not (options.truncate or taken):
            return self._in_windows(texts[0], tokens, options.max_windows or self.format.max_windows or total)
        if total > room:
            if not options.truncate:
                raise InvalidInputError(
                    f"the {kind} is too long: it has {total:,} tokens, and {room} fit; set truncate to cut it"
                )
            kept = _cut_longer_first(counts, room)
            firsts = counts.cumsum() - (kept if self.format.truncation_side == "left" else counts)
            tokens, counts = tokens[np.concatenate(list(map(np.arange, firsts, firsts + kept)))], kept
        window = self._window(np.split(tokens.ids, counts[:-1]), NO_NODE, None)
        coverage = pb.Coverage(tokens_read=len(tokens.ids), tokens_total=total, windows_read=1, windows_total=1)
        return Reading(texts, tokens, [window], None, coverage)

    def _in_windows(self, text: str, tokens: Tokens, max_windows: int) -> Reading:
        room, total = self.format.max_length - 2, len(tokens.ids)
        starts = range(0, total, room)
        limits.check("page_windows", len(starts[:max_windows]))
        read = tokens[: room * max_windows]
        windows = [self._window([read.ids[start : start + room]], NO_NODE, None) for start in starts[:max_windows]]
        coverage = pb.Coverage(
            tokens_read=len(read.ids), tokens_total=total, windows_read=len(windows), windows_total=len(starts)
        )
        return Reading([text], read, windows, None, coverage)

    def _read_page(self, page: pb.Page, policy: PagePolicy, options: pb.ReadOptions) -> Reading:
        document, decoded = to_document(page, policy.nodes)
        room, max_windows = self.format.max_length - 2, options.max_windows or policy.max_windows or math.inf
        tokens, counts = tokenize(
            self.tokenizer, document.fragments, room * min(max_windows, limits.LIMITS.page_windows)
        )
        if not (total := int(counts.sum())):
            text = "visible text" if policy.nodes == "visible" else "text"
            raise InvalidInputError(f"the page has no nodes: none of its HTML elements holds {text}")

        budget = int(min(total, room * max_windows))
        limits.check("page_windows", -(-budget // room))
        counts_read = np.diff(np.minimum(counts.cumsum(), budget), prepend=0)
        last = int(tokens.fragments[-1])
        fragments = document.fragments[: last + 1]
        if counts_read[last] < counts[last]:
            fragments[last] = fragments[last][: tokens.spans[-1, 1]]

        numbers: dict[int, int] = {}
        node_of_fragment = np.array([numbers.setdefault(owner, len(numbers)) for owner in document.owners[: last + 1]])
        nodes = Nodes(document.elements, list(numbers), node_of_fragment)
        document.elements.check_xpath_characters(numbers)

        table = xpath_table(document.elements, nodes.element_of_node, policy.xpaths)
        pieces = [slice(start, start + room) for start in range(0, budget, room)]
        windows = [self._window([tokens.ids[p]], node_of_fragment[tokens.fragments[p]], table) for p in pieces]
        strays = [text for _, text in document.strays]
        outside = int(tokenize(self.tokenizer, strays, most=0)[1].sum()) if strays else 0
        coverage = pb.Coverage(
            tokens_read=budget,
            tokens_total=total + outside,
            tokens_outside_elements=outside,
            encoding=decoded.encoding,
            undecodable_characters=decoded.undecodable,
            nodes_read=len(numbers),
            nodes_total=len(set(document.owners)),
            windows_read=len(windows),
            windows_total=-(-total // room),
            hidden_tokens_read=int(counts_read[document.hidden].sum()),
        )
        markup = describe_markup(document, fragments, numbers) if options.markup else None
        return Reading(fragments, tokens, windows, nodes, coverage, markup)

    def _window(self, sides: list[Ints], content_nodes: Ints | int, xpaths: XPathTable | None) -> Window:
        special, is_pair = self.format.special, len(sides) == 2
        second = [np.array(special.between), sides[1]] if is_pair else []
        parts = [np.array([special.start]), sides[0], *second, np.array([special.end])]
        part_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        is_content = part_of % 2 == 1
        nodes = np.full(len(part_of), NO_NODE)
        nodes[is_content] = content_nodes
        return Window(np.concatenate(parts), (part_of >= 3) * special.second_type, is_content, nodes, xpaths)


def cutting_pairs(item: pb.Input) -> pb.ReadOptions:
    """With these options, no input is too long, and only a pair loses any of its text."""
    return pb.ReadOptions(truncate=item.HasField("pair"))


def _cut_longer_first(counts: Ints, room: int) -> Ints:
    """As in transformers: of an odd room, the longer side gets the spare token, and the second on a tie."""
    if len(counts) == 1:
        return np.array([room])
    shorter = min(int(counts.min()), room // 2)
    return np.array([room - shorter, shorter] if counts[0] > counts[1] else [shorter, room - shorter])
