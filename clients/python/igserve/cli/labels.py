"""Labelled inputs, and the classes that their labels stand for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from igserve.cli import columns, items
from igserve.cli.errors import CommandError
from igserve.cli.items import Item
from igserve.cli.rows import Format
from igserve.cli.terminal import complain, excerpt

_NO_LABEL = "", "-", "-1"  # SNLI marks a pair that its annotators split on with "-", and its copy on the hub with -1
_WHOLE_NUMBER = re.compile("-?[0-9]+")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+([eE][-+][0-9]{2})?")
_SCORE = re.compile(r"[-+]?([0-9]*[.,][0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+][0-9]+)")
_JSON_LIST = re.compile(r"""\[(\s*['"\[0-9-].*)?]|\{.*}""", re.DOTALL)
_LIST_PUNCTUATION = re.compile(r"""[][()'"]""")
_ROWS_NAMED = 3

Classes = Mapping[str, str]  # by the labels as the data spells them; those that mean "no label" are absent


class LabelledData:
    def __init__(self, path: Path, given: Format) -> None:
        self.path = path
        self._items = items.in_label_folders(path, given.charset) if path.is_dir() else items.RowItems(path, given)
        self._counts = Counter[str | None]()
        self._first_ids: dict[str, list[str]] = defaultdict(list)
        self.kinds: set[str] = set()  # "pages" or "texts"
        for item in self._items:
            self._counts[item.label] += 1
            self.kinds.add("pages" if item.is_page else "texts")
            if item.label is not None and self._counts[item.label] <= _ROWS_NAMED:
                self._first_ids[item.label].append(str(item.id))
        if all(_key(label) in _NO_LABEL for label in self._first_ids):
            cause = f"{path} has no labelled inputs: "
            if isinstance(self._items, items.RowItems):
                raise columns.refusal(cause + "name their column with --columns label=NAME", self._items.names)
            raise CommandError(cause + "pages need a folder for each label")

    def classes_of_model(self, labels: Sequence[str]) -> Classes:
        """Labels are the model's names, or numbers that count its outputs from 0."""
        known = {_key(label): label for label in labels}
        used = self._class_labels(known)
        numbers = {} if any(map(_WHOLE_NUMBER.fullmatch, known)) else {str(n): name for n, name in enumerate(labels)}
        classes = {label: label if label in labels else (numbers | known).get(_key(label), "") for label in used}
        if unknown := [label for label, name in classes.items() if not name]:
            raise CommandError(
                f"{self._first_ids[unknown[0]][0]}: unknown label {unknown[0]!r}; the model's are {', '.join(labels)}"
            )
        if counted := [f"{number} = {name}" for number, name in numbers.items() if number in map(_key, used)]:
            complain(f"numbers stand for the model's labels in its own order: {excerpt(', '.join(counted), 200)}")
        return classes

    def classes_to_learn(self, known: Iterable[str], are_literal: bool = False) -> Classes:
        """A label that is one of those `known` is spelt as it is."""
        spellings = {_key(label): label for label in known}
        labels = [label for label in self._first_ids if label not in ("", "-")]
        if not are_literal:
            labels = self._class_labels(spellings, advice="; if they are, pass --literal-labels")
        if "-1" in map(_key, self._first_ids.keys() - labels):
            complain(f"{self.path}: rows labelled -1 count as unlabelled; if -1 is a class, pass --literal-labels")
        return {label: spellings.setdefault(_key(label), _tidy(label)) for label in labels}

    def labelled(self, classes: Classes) -> Iterator[Item]:
        """With their classes as labels. A row that lacks even an empty label is among them, to fail."""
        for item in self._items:
            if item.label is None or item.label in classes:
                yield replace(item, label=classes.get(item.label or ""))

    def counts(self, classes: Classes) -> tuple[int, int]:
        """Of what `labelled` gives, and of the rest."""
        count = sum(count for label, count in self._counts.items() if label is None or label in classes)
        return count, self._counts.total() - count

    def _class_labels(self, known: Mapping[str, str], advice: str = "") -> list[str]:
        """A label that the model has is a class, whatever it looks like."""
        keys = {*known, *map(_key, self._first_ids)}
        has_numbers = any(map(_WHOLE_NUMBER.fullmatch, keys))
        odd: dict[str, list[str]] = defaultdict(list)
        for label in self._first_ids:
            if _key(label) not in known and (kind := _other_than_a_class(_tidy(label), keys, has_numbers)):
                odd[kind].append(label)
        if odd:
            findings = "; ".join(f"{kind} at {self._rows_with(labels)}" for kind, labels in odd.items())
            raise CommandError(f"{self.path} has labels that are not classes: {findings}{advice}")
        return [label for label in self._first_ids if _key(label) in known or _key(label) not in _NO_LABEL]

    def _rows_with(self, labels: list[str]) -> str:
        rows = [f"{row} ({excerpt(label, 20)})" for label in labels[:_ROWS_NAMED] for row in self._first_ids[label]]
        more = sum(self._counts[label] for label in labels) - _ROWS_NAMED
        return ", ".join(rows[:_ROWS_NAMED]) + f" and {more:,} more" * (more > 0)


def _other_than_a_class(label: str, keys: set[str], has_numbers: bool) -> str | None:
    """`keys` are those of all the labels beside it."""
    if _SCORE.fullmatch(label):
        return "regression scores"
    if re.fullmatch("(?i)nan|-?inf(inity)?" if has_numbers else "NaN", label):  # "nan" is also a language
        return "NaN or infinity"
    parts = [_key(part) for part in re.split("[,;|]", _LIST_PUNCTUATION.sub("", label))]
    is_joined = len(parts) > 1 and all(part and (part in keys or part.isdecimal()) for part in parts)
    is_bracketed = len(parts) > 1 and label[0] + label[-1] in ("[]", "()")
    return "lists" if is_joined or is_bracketed or _JSON_LIST.fullmatch(label) else None


def _tidy(label: str) -> str:
    label = unicodedata.normalize("NFC", label.strip())
    is_whole = _DECIMAL.fullmatch(label) and float(label).is_integer()  # pandas writes 1.0 in a column with a gap
    return str(int(float(label))) if is_whole else label


def _key(label: str) -> str:
    return _tidy(label).casefold()
