"""Which characters of the input each token and each word stands for. Every visible one is given out exactly once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

from igserve.runtime.inputs.tokenizing import Tokens

_INVISIBLE = r"\s\p{Grapheme_Cluster_Break=Control}"
_VISIBLE_PART = regex.compile(rf"[^{_INVISIBLE}](?:.*[^{_INVISIBLE}])?", regex.DOTALL)
_LAST_INVISIBLE = regex.compile(rf"[{_INVISIBLE}]", regex.REVERSE)
_UNSPACED_SCRIPTS = "Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"
_ENDS_A_WORD = regex.compile(r"[\s{}]".format("".join(rf"\p{{{script}}}" for script in _UNSPACED_SCRIPTS)))
_GRAPHEME = regex.compile(r"\X")
_MARKED_LETTER_AND_NEXT = regex.compile(r"[\p{L}\p{M}]+\p{M}\p{L}")
_LONGEST_GRAPHEME = 32


@dataclass(slots=True)
class Word:
    first_token: int
    start: int  # in its fragment
    end: int


def disjoint_spans(tokens: Tokens, fragments: Sequence[str]) -> list[list[int]]:
    """A character that several tokens share goes to the last of them, and one that the tokenizer drops, such as an
    accent, to the token beside it."""
    floor = tokens.fragments.astype(np.int64) << 32  # so that each fragment starts afresh
    starts = np.maximum.accumulate(floor + tokens.spans[:, 0])
    ends = np.maximum(starts, floor + tokens.spans[:, 1])
    ends[:-1] = np.minimum(ends[:-1], starts[1:])
    spans: list[list[int]] = np.column_stack([starts - floor, ends - floor]).tolist()

    owners, is_outermost = tokens.fragments.tolist(), tokens.is_outermost.tolist()
    may_have_gap = tokens.is_outermost.any(1) | (ends < np.roll(starts, -1))
    for index in np.flatnonzero(may_have_gap).tolist():
        span, text, (is_first, is_last) = spans[index], fragments[owners[index]], is_outermost[index]
        if is_first and (dropped := _VISIBLE_PART.search(text, 0, span[0])):
            span[0] = dropped.start()
        gap_end = len(text) if is_last else span[1]
        if index + 1 < len(spans) and owners[index + 1] == owners[index]:
            following = spans[index + 1]
            if space := _LAST_INVISIBLE.search(text, span[1], following[0]):
                following[0] = space.end()
            gap_end = following[0]
        if dropped := _VISIBLE_PART.search(text, span[1], gap_end):
            span[1] = dropped.end()
    return spans


def find_words(tokens: Tokens, fragments: Sequence[str], spans: list[list[int]]) -> list[Word]:
    """A word ends where the tokenizer's does, at white space, and with each token of a script that has no spaces; but
    never inside a grapheme. A token with nothing visible joins a neighbour, so that no score is lost."""
    words: list[Word] = []
    owner, last_visible, last_word_start = -1, -1, -1  # the latter two are tokens
    for index, (fragment, starts_word) in enumerate(
        zip(tokens.fragments.tolist(), tokens.starts_word.tolist(), strict=True)
    ):
        if fragment != owner:
            owner, text = fragment, fragments[fragment]
            words.append(Word(index, *spans[index]))
        last_word_start = index if starts_word else last_word_start
        if not (visible := _VISIBLE_PART.search(text, spans[index][0], spans[index][1])):
            continue
        word, (start, end) = words[-1], visible.span()
        is_apart = last_word_start > last_visible or _ENDS_A_WORD.search(text, word.end - 1, start + 1)
        if last_visible < word.first_token:
            word.start, word.end = start, end
        elif is_apart and not _is_inside_a_word(text, word, start):
            words.append(Word(max(last_word_start, last_visible + 1), start, end))
        else:
            word.end = end
        last_visible = index
    return words


def _is_inside_a_word(text: str, word: Word, position: int) -> bool:
    """Byte-level tokenizers cut at every combining mark, and others may cut inside an emoji."""
    if position > word.end or text[position - 1 : position + 1].isascii():
        return False
    *before, last = _GRAPHEME.findall(text, max(word.start, position - _LONGEST_GRAPHEME), position + 1)
    if len(last) > 1 or not before:
        return True
    return bool(_MARKED_LETTER_AND_NEXT.fullmatch(before[-1] + last) and not _ENDS_A_WORD.search(before[-1] + last))
