"""Which of a row file's columns holds what."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from igserve.cli.errors import CommandError
from igserve.cli.terminal import excerpt

Chosen = Mapping[str, str]  # by --columns: a role's column, or "" for none
HAS_LABEL = "has "  # before a label, it makes the role of that label's column of 0 and 1
FIELDS = "fields"  # the column of labels that holds the values of a page's fields

_NAMES = {
    "text": ("text", "premise", "sentence1", "sentence"),
    "pair": ("pair", "text_pair", "hypothesis", "sentence2"),
    "tokens": (),
    "html": ("html",),
    "file": ("file",),
    "charset": ("charset",),
    "label": ("label", "gold_label"),
    "id": ("id",),
    "target": ("target",),
    "against": ("against",),
    "span_index": ("span_index",),
}
_ROLE_OF = {name: role for role, names in _NAMES.items() for name in names}
# GLUE's QNLI, QQP, MRPC and STS-B: text, pair and label. These names count only beside each other.
_LAYOUTS = (
    ("question", "sentence", "label"),
    ("question1", "question2", "is_duplicate"),
    ("#1 string", "#2 string", "quality"),
    ("sentence1", "sentence2", "score"),
)
_INPUT_ROLES = {"text", "tokens", "html", "file"}
_FIRSTS_OF_PAIRS = "premise", "sentence1"
_LIKE_SECONDS_OF_PAIRS = *_NAMES["pair"], "text2", "text_b"
_TAGS = "ner_tags", "tags"
_COLUMNS_LISTED = 30


def parse_flag(text: str) -> Chosen:
    parts = [part.partition("=") for part in text.split(",")]
    chosen = {_plain(role): column.strip() for role, has_sign, column in parts if has_sign and _plain(role) in _NAMES}
    if len(chosen) < len(parts):
        raise argparse.ArgumentTypeError(f"write it as text=A,label=B, with each of {', '.join(_NAMES)} once at most")
    return chosen


def header_score(names: Sequence[str], chosen: Chosen) -> int:
    """How many of the names are known, or 0 if none of them is an input's."""
    roles = _roles(names, chosen)
    return sum(map(bool, roles)) if _INPUT_ROLES.intersection(roles) else 0


def assign(names: Sequence[str], chosen: Chosen) -> dict[str, int]:
    """Each role's place among the columns. Where a text could be dropped or mistaken, it refuses."""
    plain, roles = [*map(_plain, names)], _roles(names, chosen)
    places = {role: place for place, role in enumerate(roles) if role}
    for role, column in chosen.items():
        if column and _plain(column) not in plain:
            flag = "--label-columns" if role.startswith(HAS_LABEL) else "--columns"
            raise refusal(f"{flag} names {column!r}, and there is no such column", names)
        if column:
            places[role] = plain.index(_plain(column))
    if twice := [role for role in places if roles.count(role) > 1]:
        raise refusal(f"two columns both give the {twice[0]}; choose with --columns {twice[0]}=NAME", names)
    if not _INPUT_ROLES.intersection(places):
        advice = "name one with --columns text=NAME, or read a plain text with --txt"
        raise refusal(f"no header or key names a text, premise, html or file; {advice}", names)
    if "text" in places and "pair" not in places and "pair" not in chosen:
        unused = [name for name, role in zip(plain, roles, strict=True) if name and not role]
        lacks_second = "text" not in chosen and plain[places["text"]] in _FIRSTS_OF_PAIRS and unused
        unknown = [name for name in unused if name not in _ROLE_OF]
        if lacks_second or any(get_close_matches(name, _LIKE_SECONDS_OF_PAIRS, cutoff=0.85) for name in unknown):
            advice = "name it with --columns pair=NAME, or read lone texts with --columns pair="
            raise refusal(f"these look like pairs, and no column is known as the second text; {advice}", names)
    return places


def describe(names: Sequence[str], places: Mapping[str, int]) -> str:
    used = ", ".join(f"{role}={names[places[role]].strip()}" for role in _NAMES if role in places)
    if labels := _listed(names[place] for role, place in places.items() if role.startswith(HAS_LABEL)):
        used += f", and 0 or 1 for {labels}"
    unused = _listed(name for place, name in enumerate(names) if place not in places.values())
    return f"columns {used}{f' (not used: {unused})' if unused else ''}"


def refusal(cause: str, names: Iterable[str]) -> CommandError:
    return CommandError(f"{cause} (columns found: {_listed(names) or 'none'})")


def _roles(names: Sequence[str], chosen: Chosen) -> list[str | None]:
    plain, role_of = [*map(_plain, names)], dict(_ROLE_OF)
    for text, pair, label in _LAYOUTS:
        if text in plain and pair in plain:
            role_of |= {text: "text", pair: "pair"} | ({} if set(_NAMES["label"]) & set(plain) else {label: "label"})
    has_input = _INPUT_ROLES.intersection([*map(role_of.get, plain), *(role for role in chosen if chosen[role])])
    if chosen.get("tokens") or ("tokens" in plain and not has_input):  # beside a text, it may be a count
        role_of = {name: role for name, role in role_of.items() if role not in ("text", "pair")} | {"tokens": "tokens"}
        if tags := next((name for name in _TAGS if name in plain), None):
            role_of = {name: role for name, role in role_of.items() if role != "label"} | {tags: "label"}
    for name in "labels", FIELDS:
        if "label" not in map(role_of.get, plain):
            role_of[name] = "label"
    role_of = {name: role for name, role in role_of.items() if role not in chosen}
    role_of |= {_plain(column): role for role, column in chosen.items() if column}
    return [role_of.get(name) for name in plain]


def _plain(name: str) -> str:
    return name.strip().lower()


def _listed(names: Iterable[str]) -> str:
    shown = [excerpt(name, 40) for name in names if name.strip()]
    return ", ".join(shown[:_COLUMNS_LISTED]) + ", …" * (len(shown) > _COLUMNS_LISTED)
