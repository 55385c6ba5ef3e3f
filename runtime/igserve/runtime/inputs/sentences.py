"""Words, grouped into sentences. None goes on past the end of its text or, on a page, past a tag."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby

from igserve.runtime.inputs.words import Word

_LANGUAGE = "en"  # for abbreviations alone; the marks that end a sentence are those of all scripts


def find_sentences(words: Sequence[Word], fragment_of_token: Sequence[int], fragments: Sequence[str]) -> list[Word]:
    from sentencex import get_sentence_boundaries  # here, so that a machine without it serves all else

    sentences = []
    for fragment, own_words in groupby(words, lambda word: fragment_of_token[word.first_token]):
        starts = [each["start_index"] for each in get_sentence_boundaries(_LANGUAGE, fragments[fragment])]
        for _, run in groupby(own_words, lambda word, starts=starts: bisect_right(starts, word.start)):  # type: ignore[misc]
            members = list(run)
            sentences.append(Word(members[0].first_token, members[0].start, members[-1].end))
    return sentences
