"""The spans that an input should get: marked by tags on its tokens, or known only by their values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

from igserve.client.results import Span
from igserve.tags import runs_of

_NUMBER = re.compile(r"(0|[1-9][0-9]{0,20})(?:\.([0-9]*?)0*)?")
_THOUSANDS_MARK = "[.,'’ \u00a0\u202f]?"
_UNSPACED_SCRIPTS = r"\u0e00-\u19ff\u2e80-\U0010ffff"
_LETTER_OR_DIGIT, _LETTER = rf"[^\W{_UNSPACED_SCRIPTS}]", rf"[^\W\d{_UNSPACED_SCRIPTS}]"


class Place(NamedTuple):
    label: str
    start: int
    end: int


class Verdict(NamedTuple):
    """On the predicted spans that count, by their indexes."""

    right: list[int]
    wrong: list[int]


@dataclass(frozen=True)
class TaggedSpans:
    """In the text that is its tokens with spaces between them. A predicted span is right if it is just one of these."""

    places: tuple[Place, ...]

    @classmethod
    def of(cls, tokens: Sequence[str], tags: Sequence[str]) -> Self:
        starts = [0, *accumulate(len(token) + 1 for token in tokens)]
        return cls(tuple(Place(kind, starts[run.start], starts[run.stop] - 1) for kind, run in runs_of(tags)))

    def labels(self) -> list[str]:
        return [place.label for place in self.places]

    def places_in(self, text: str) -> Sequence[Place]:
        return self.places

    def missing_from(self, found: set[str]) -> list[str]:
        return [f"a span of {label}" for label in dict.fromkeys(self.labels()) if label not in found]

    def judge(self, spans: Sequence[Span]) -> Verdict:
        true = set(self.places)
        return _verdict({index: (span.label, span.start, span.end) in true for index, span in enumerate(spans)})


@dataclass(frozen=True)
class FieldValues:
    """A field's values are alternatives. It is right if its likeliest span is one of them."""

    values: tuple[tuple[str, tuple[str, ...]], ...]  # of each field that has any

    def labels(self) -> list[str]:
        return [field for field, _ in self.values]

    def places_in(self, text: str) -> Sequence[Place]:
        """Wherever a value stands, apart from longer words and numbers."""
        return [
            Place(field, *match.span())
            for field, values in self.values
            for match in re.finditer(f"(?i){_spellings(values)}", text)
        ]

    def missing_from(self, found: set[str]) -> list[str]:
        return [f"its {field}, {' or '.join(values)}" for field, values in self.values if field not in found]

    def judge(self, spans: Sequence[Span]) -> Verdict:
        likeliest = {span.label: index for index, span in sorted(enumerate(spans), key=lambda e: e[1].probability)}
        return _verdict({index: self.has(field, spans[index].text) for field, index in likeliest.items()})

    def has(self, field: str, text: str) -> bool:
        """Signs around the value, and the letters of a currency that touch it, do not count."""
        values = dict(self.values).get(field)
        return bool(values and re.fullmatch(rf"(?i)\W*{_LETTER}*(?:{_spellings(values)}){_LETTER}*\W*", text))


TrueSpans = TaggedSpans | FieldValues


def _verdict(is_right: dict[int, bool]) -> Verdict:
    return Verdict(*([index for index, own in is_right.items() if own == wanted] for wanted in (True, False)))


def _spellings(values: Sequence[str]) -> str:
    return "|".join(map(_pattern, sorted(values, key=len, reverse=True)))


def _pattern(value: str) -> str:
    """A number may have marks for thousands, a decimal comma, and more or fewer zeros at its end. With decimals, it
    may touch letters, as in EUR9.99."""
    if not (number := _NUMBER.fullmatch(value)):
        return _apart(r"\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in value.split()))
    whole = f"{int(number[1]):_}".replace("_", _THOUSANDS_MARK)
    not_thousands = "(?![0-9]{3}(?![0-9]))" * (len(value.partition(".")[2]) != 3)  # 2,500 is not 2.5
    forms = [f"{whole}[.,]{not_thousands}{number[2]}0*"] if number[2] else [f"{whole}[.,]00?", _apart(whole)]
    return f"(?<![0-9])(?<![0-9][.,])(?:{'|'.join(forms)})(?![.,]?[0-9])"


def _apart(pattern: str) -> str:
    return f"(?<!{_LETTER_OR_DIGIT}){pattern}(?!{_LETTER_OR_DIGIT})"
