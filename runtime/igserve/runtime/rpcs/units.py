"""A reading as lists of tokens, words, sentences and nodes, with their scores if there are any."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import TypeVar

import numpy as np
from tokenizers import Tokenizer

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.attribution.path import STRUCTURE, TOTAL
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.inputs.sentences import find_sentences
from igserve.runtime.inputs.window import NO_NODE
from igserve.runtime.inputs.words import Word, disjoint_spans, find_words
from igserve.v1 import explainer_pb2 as pb

Unit = TypeVar("Unit", pb.Token, pb.Word, pb.Node)
Reply = pb.ExplainResponse | pb.InspectResponse | pb.EmbedResponse


class Units:
    """`scores` is (channels, positions of all windows). Text is cut from the input, never decoded from ids."""

    def __init__(self, reading: Reading, scores: Floats | None = None, top_k: int | None = None) -> None:
        self._reading = reading
        self._scores = scores
        self._top_k = top_k
        self._is_content = reading.is_content
        self._fragment_of_token: list[int] = reading.tokens.fragments.tolist()

    def add_to(self, reply: Reply, levels: Collection[pb.Level], tokenizer: Tokenizer) -> None:
        if pb.LEVEL_TOKEN in levels:
            reply.tokens.extend(self.tokens(tokenizer.id_to_token))
        if pb.LEVEL_WORD in levels:
            reply.words.extend(self.words())
        if pb.LEVEL_SENTENCE in levels:
            reply.sentences.extend(self._describe_spans(self._sentences))
        if pb.LEVEL_NODE in levels:
            reply.nodes.extend(self.nodes())

    def tokens(self, name_of_special: Callable[[int], str | None]) -> Iterator[pb.Token]:
        windows = self._reading.windows
        ids = np.concatenate([window.ids for window in windows]).tolist()
        nodes = np.concatenate([window.nodes for window in windows]).tolist()
        window_of = np.repeat(np.arange(len(windows)), [len(window) for window in windows]).tolist()
        content_index = (self._is_content.cumsum() - 1).tolist()

        def token(index: int) -> pb.Token:
            special = not self._is_content[index]
            text = name_of_special(ids[index]) if special else self._text(content_index[index], content_index[index])
            node = None if nodes[index] == NO_NODE else nodes[index]
            return pb.Token(id=ids[index], text=text, special=special, window=window_of[index], node=node)

        return self._select(token, len(ids), None if self._scores is None else self._scores[TOTAL])

    def words(self) -> Iterator[pb.Word]:
        return self._describe_spans(self._words)

    def _describe_spans(self, spans: list[Word]) -> Iterator[pb.Word]:
        part_of_fragment, fragment_offsets = self._reading.fragment_places()

        def word(index: int) -> pb.Word:
            own = spans[index]
            fragment = self._fragment_of_token[own.first_token]
            text, start = self._reading.fragments[fragment][own.start : own.end], fragment_offsets[fragment] + own.start
            return pb.Word(text=text, part=part_of_fragment[fragment], start=start, end=start + len(text))

        return self._select(word, len(spans), self._sums(self._span_of_token(spans), len(spans)))

    def nodes(self) -> Iterator[pb.Node]:
        if (nodes := self._reading.nodes) is None:
            return iter(())
        elements, count = nodes.elements, len(nodes.element_of_node)
        node_of_token = self.node_of_token
        token_counts = np.bincount(node_of_token, minlength=count).tolist()
        texts: list[list[str]] = [[] for _ in range(count)]
        for owner, fragment in zip(nodes.node_of_fragment.tolist(), self._reading.fragments, strict=True):
            texts[owner].append(fragment)

        totals, structures = (self._sums(node_of_token, count, channel) for channel in (TOTAL, STRUCTURE))

        def node(index: int) -> pb.Node:
            element = nodes.element_of_node[index]
            unit = pb.Node(text=" ".join(texts[index]), token_count=token_counts[index])
            unit.xpath, unit.xpath_clipped = elements.xpath(element), elements.is_clipped(element)
            if elements.starts:
                unit.start, unit.end = elements.starts[element], elements.ends[element]
            if totals is not None and structures is not None:
                unit.structure_score, unit.text_score = structures[index], totals[index] - structures[index]
            return unit

        return self._select(node, count, totals)

    def of_tokens(self, level: pb.Level) -> Ints:
        """For each content token, its word, sentence or node."""
        if level == pb.LEVEL_NODE:
            return self.node_of_token
        return self._span_of_token(self._words if level == pb.LEVEL_WORD else self._sentences)

    def _span_of_token(self, spans: list[Word]) -> Ints:
        firsts = [span.first_token for span in spans]
        return np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(self._spans)))

    @property
    def node_of_token(self) -> Ints:
        return np.concatenate([window.nodes for window in self._reading.windows])[self._is_content]

    def node_scores(self) -> list[float]:
        """Of all nodes, whatever `top_k` keeps."""
        sums = self._sums(self.node_of_token, self._reading.coverage.nodes_read)
        return [] if sums is None else sums.tolist()

    def absolute_total(self) -> float:
        """Of all nodes' scores or, outside pages, all words'."""
        sums = (
            self.node_scores() if self._reading.nodes else self._sums(self.of_tokens(pb.LEVEL_WORD), len(self._words))
        )
        return 0.0 if sums is None else float(np.abs(sums).sum())

    def text_of(self, tokens: Iterable[int]) -> str:
        """Of these content tokens, which may lie in several fragments."""
        runs = [list(run) for _, run in groupby(tokens, self._fragment_of_token.__getitem__)]
        return " ".join(self._text(run[0], run[-1]).strip() for run in runs)

    def _select(self, describe: Callable[[int], Unit], count: int, scores: Floats | None) -> Iterator[Unit]:
        kept = np.arange(count)
        if scores is not None and self._top_k:
            kept = np.sort(np.argsort(-np.abs(scores), kind="stable")[: self._top_k])
        for index in kept.tolist():
            unit = describe(index)
            unit.index = index
            if scores is not None:
                unit.score, unit.normalized = scores[index], scores[index] / self._norm
            yield unit

    def _sums(self, unit_of_token: Ints, count: int, channel: int = TOTAL) -> Floats | None:
        if self._scores is None:
            return None
        return np.bincount(unit_of_token, self._scores[channel, self._is_content], count).astype(np.float64)

    @cached_property
    def _norm(self) -> float:
        return 1.0 if self._scores is None else float(np.sqrt(np.square(self._scores[TOTAL]).sum())) or 1.0

    def _text(self, first_token: int, last_token: int) -> str:
        fragment = self._reading.fragments[self._fragment_of_token[first_token]]
        return fragment[self._spans[first_token][0] : self._spans[last_token][1]]

    @cached_property
    def _spans(self) -> list[list[int]]:
        return disjoint_spans(self._reading.tokens, self._reading.fragments)

    @cached_property
    def _words(self) -> list[Word]:
        return find_words(self._reading.tokens, self._reading.fragments, self._spans)

    @cached_property
    def _sentences(self) -> list[Word]:
        return find_sentences(self._words, self._fragment_of_token, self._reading.fragments)
