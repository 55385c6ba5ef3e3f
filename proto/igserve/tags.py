"""Tags such as B-PER, and the spans that they mark. The server reads a model's so, and the commands a file's."""

import re
from collections.abc import Iterable, Iterator, Sequence

OUTSIDE = "O"

_OPENS, _CLOSES = frozenset("BSU"), frozenset("ELSU")  # of the schemes BIO, BIOES, BMES and BILOU
_PREFIXED = re.compile("([BIMELSUbi])[-_](.+)")


def split_tag(tag: str) -> tuple[str, str]:
    """Its prefix and its kind. A bare name is a kind that goes on from its neighbour, as in transformers."""
    if prefixed := _PREFIXED.fullmatch(tag):
        return prefixed[1].upper(), prefixed[2]
    return (tag, "span") if tag in ("B", "I") else ("I", tag)


def kinds_of(tags: Iterable[str]) -> list[str]:
    return [*{split_tag(tag)[1]: None for tag in tags if tag != OUTSIDE}]


def runs_of(tags: Sequence[str], parts: Sequence[int] | None = None) -> Iterator[tuple[str, range]]:
    """Each span's kind, and the places of its tags. None reaches from one of the `parts` into the next."""
    first = 0
    for index, tag in enumerate(tags):
        (prefix, kind), after = split_tag(tag), index + 1
        if after < len(tags) and prefix not in _CLOSES and not (parts and parts[after] != parts[index]):
            next_prefix, next_kind = split_tag(tags[after])
            if next_kind == kind and next_prefix not in _OPENS and (tags[after] == OUTSIDE) == (tag == OUTSIDE):
                continue
        if tag != OUTSIDE:
            yield kind, range(first, after)
        first = after
