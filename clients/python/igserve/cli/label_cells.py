"""What a label's cell may hold: a class, a list of classes, or a score."""

import ast
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable

WHOLE_NUMBER = re.compile("-?[0-9]+")

_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+([eE][-+][0-9]{2})?")
_SCORE = re.compile(r"[-+]?([0-9]*[.,][0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+][0-9]+)")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_JSON_LIST = re.compile(r"""\[(\s*['"\[0-9-].*)?]|\{.*}""", re.DOTALL)
_LIST_PUNCTUATION = re.compile(r"""[][()'"]""")
_SPACED_NUMBERS = re.compile(r"[0-9.\s]*")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def tidy(label: str) -> str:
    label = unicodedata.normalize("NFC", label.strip())
    is_whole = _DECIMAL.fullmatch(label) and float(label).is_integer()  # pandas writes 1.0 in a column with a gap
    return str(int(float(label))) if is_whole else label


def key(label: str) -> str:
    """The same for all spellings of a label."""
    return tidy(label).casefold()


def as_score(label: str) -> float | None:
    """A comma is a decimal one. Where it could mark thousands, the cell is no score."""
    try:
        score = float(label.replace(",", "."))
    except ValueError:
        return None
    return score if math.isfinite(score) and not _THOUSANDS.fullmatch(label) else None


def is_list(label: str) -> bool:
    return label.startswith("[") and bool(_JSON_LIST.fullmatch(label))


def as_list(label: str) -> list[str]:
    """As JSON, Python or NumPy write one, or with commas, semicolons or bars between its names."""
    if label[:1] + label[-1:] in ("[]", "()", "{}"):
        if quoted := _QUOTED.findall(label):
            return list(map(_unquoted, quoted))
        if _SPACED_NUMBERS.fullmatch(label := label[1:-1]):
            return [number.rstrip(".") for number in label.split()]
    return [name for part in re.split("[,;|]", label) if (name := part.strip())]


def are_names(cell: str, parts: list[str], known: set[str]) -> bool:
    """Not if the cell gives its labels values, or holds fractions."""
    is_mapping = cell.startswith("{") and ":" in _QUOTED.sub("", cell)
    return not is_mapping and all(key(part) in known or not _SCORE.fullmatch(tidy(part)) for part in parts)


def as_mark(cell: str) -> bool | None:
    marks: dict[object, bool] = {0: False, "false": False, 1: True, "true": True}
    return marks.get(as_score(cell), marks.get(key(cell)))


def are_marks(lists: Iterable[list[str]]) -> bool:
    """Whether they have 0 or 1 for each label, rather than naming the labels 0 and 1."""
    marks = [[*map(as_mark, own)] for own in lists if own]
    if not marks or any(None in own for own in marks):
        return False
    return any(len({*own}) < len(own) for own in marks) or all(len(own) > 1 for own in marks)


def other_than_a_class(label: str, keys: set[str], has_numbers: bool) -> str | None:
    """`keys` are those of all the labels beside it."""
    if _SCORE.fullmatch(label):
        return "regression scores"
    if re.fullmatch("(?i)nan|-?inf(inity)?" if has_numbers else "NaN", label):  # "nan" is also a language
        return "NaN or infinity"
    parts = [key(part) for part in re.split("[,;|]", _LIST_PUNCTUATION.sub("", label))]
    is_joined = len(parts) > 1 and all(part and (part in keys or part.isdecimal()) for part in parts)
    is_bracketed = len(parts) > 1 and label[0] + label[-1] in ("[]", "()")
    return "lists" if is_joined or is_bracketed or _JSON_LIST.fullmatch(label) else None


def _unquoted(literal: str) -> str:
    """JSON writes a character beyond the basic plane as two escapes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(literal)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    except (SyntaxError, ValueError):
        return literal[1:-1]
