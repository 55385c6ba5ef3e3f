"""Words, grouped into sentences. None goes on past the end of its text or, on a page, past a tag."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby

from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.words import Word

_LANGUAGE = "en"  # for abbreviations alone; the marks that end a sentence are those of all scripts
_WIDE_SPACE = re.compile(r"[^\S\0-\x7f]")  # sentencex panics at one between a capital and a full stop


def find_sentences(words: Sequence[Word], fragment_of_token: Sequence[int], fragments: Sequence[str]) -> list[Word]:
    sentences = []
    for fragment, own_words in groupby(words, lambda word: fragment_of_token[word.first_token]):
        starts = _sentence_starts(fragments[fragment])
        for _, run in groupby(own_words, lambda word, starts=starts: bisect_right(starts, word.start)):  # type: ignore[misc]
            members = list(run)
            sentences.append(Word(members[0].first_token, members[0].start, members[-1].end))
    return sentences


def _sentence_starts(text: str) -> list[int]:
    from sentencex import get_sentence_boundaries  # here, so that a machine without it serves all else

    try:
        return [each["start_index"] for each in get_sentence_boundaries(_LANGUAGE, _WIDE_SPACE.sub(" ", text))]
    except BaseException as error:  # a panic in Rust is no Exception, and would leave the call unanswered
        raise UnsupportedError("this text cannot be split into sentences: use another level") from error
