"""What the cells of data for token labels may hold: tokens and their tags, or the values of fields."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

from igserve.cli.errors import CommandError
from igserve.cli.label_cells import WHOLE_NUMBER, as_list, tidy
from igserve.client.true_spans import FieldValues, TaggedSpans, TrueSpans
from igserve.tags import OUTSIDE

_BETWEEN_BRACKET_TOKENS = re.compile(r"""\[ [^'"].* ]""")


def text_and_label(tokens_cell: str, tags_cell: str | None) -> tuple[str, str | None]:
    """The label is the tokens, each beside its tag."""
    tokens = [token.strip() for token in _listed(tokens_cell)]
    if not tags_cell:
        return " ".join(filter(None, tokens)), tags_cell
    if len(tags := _listed(tags_cell)) != len(tokens):
        raise CommandError(f"it has {len(tokens):,} tokens and {len(tags):,} tags")
    pairs = [(token, tidy(tag)) for token, tag in zip(tokens, tags, strict=True) if token]
    return " ".join(token for token, _ in pairs), json.dumps(pairs)


def true_spans(label: str, tag_names: Sequence[str]) -> TrueSpans:
    """Tags that are numbers count `tag_names` from 0."""
    try:
        cell = json.loads(label, parse_int=str, parse_float=str)
    except ValueError:
        cell = _literal(label)
    match cell:
        case {**fields}:
            values = {tidy(str(field)): _values(own) for field, own in fields.items()}
            return FieldValues(tuple((field, own) for field, own in values.items() if own))
        case [*pairs] if all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            return TaggedSpans.of([str(token) for token, _ in pairs], [_named(t, tag_names) for _, t in pairs])
    advice = "if it has a column of tokens beside its text, pass --columns tokens=NAME"
    raise CommandError(f'it has neither tokens with tags, nor fields as in {{"price": "9.99"}}; {advice}')


def may_mark_spans(label: str) -> bool:
    """Whether a list is one of offsets, or of tags."""
    return bool(re.match(r"\[\s*[\[{(]", label)) or any(name.startswith("B-") for name in as_list(label))


def _listed(cell: str) -> list[str]:
    is_list = cell.startswith("[") and cell.endswith("]") and not _BETWEEN_BRACKET_TOKENS.fullmatch(cell)
    return as_list(cell) if is_list else cell.split()


def _named(tag: str, names: Sequence[str]) -> str:
    if not WHOLE_NUMBER.fullmatch(tag):
        return OUTSIDE if tag == OUTSIDE.lower() else tag
    if not 0 <= int(tag) < len(names):
        raise CommandError(f"its tag {tag} has no name: list the data's own in order, as in --tags O,B-PER,I-PER")
    return names[int(tag)]


def _values(cell: Any) -> tuple[str, ...]:
    values = cell if isinstance(cell, list) else [cell]
    if any(isinstance(value, dict | list | bool) for value in values):
        raise CommandError("a field's value is a text, a number, or a list of them")
    return tuple(text for value in values if value is not None and (text := str(value).strip()))


def _literal(cell: str) -> object:
    """As pandas writes a dictionary."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell)
    except (SyntaxError, ValueError, TypeError):
        return None
