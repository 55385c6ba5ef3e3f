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
from igserve.cli.terminal import complain, excerpt

_NO_LABEL = "", "-", "-1"  # SNLI marks a pair that its annotators split on with "-", and its copy on the hub with -1
_WHOLE_NUMBER = re.compile("-?[0-9]+")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+([eE][-+][0-9]{2})?")
_NOT_CLASSES = {
    "regression scores": re.compile(r"[-+]?([0-9]*[.,][0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+][0-9]+)"),
    "lists": re.compile(r"""\[(\s*['"\[0-9-].*)?]|\{.*}""", re.DOTALL),
    "NaN or infinity": re.compile("NaN|-?Infinity"),
}
_NOT_CLASSES_AMONG_NUMBERS = {"NaN or infinity": re.compile("(?i)nan|-?inf(inity)?")}  # "nan" is also a language
_ROWS_NAMED = 3

Classes = Mapping[str, str]  # by the labels as the data spells them; those that mean "no label" are absent


class LabelledData:
    def __init__(self, path: Path, charset: str | None, chosen: columns.Chosen) -> None:
        self.path = path
        self._items = items.in_label_folders(path, charset) if path.is_dir() else items.RowItems(path, charset, chosen)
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

    def classes_to_learn(self, known: Iterable[str]) -> Classes:
        """A label that is one of those `known` is spelt as it is."""
        spellings = {_key(label): label for label in known}
        return {label: spellings.setdefault(_key(label), _tidy(label)) for label in self._class_labels(spellings)}

    def labelled(self, classes: Classes) -> Iterator[Item]:
        """With their classes as labels. A row that lacks even an empty label is among them, to fail."""
        for item in self._items:
            if item.label is None or item.label in classes:
                yield replace(item, label=classes.get(item.label or ""))

    def counts(self, classes: Classes) -> tuple[int, int]:
        """Of what `labelled` gives, and of the rest."""
        count = sum(count for label, count in self._counts.items() if label is None or label in classes)
        return count, self._counts.total() - count

    def _class_labels(self, known: Mapping[str, str]) -> list[str]:
        """A label that the model has is a class, whatever it looks like."""
        new = [label for label in self._first_ids if _key(label) not in known]
        has_numbers, findings = any(_WHOLE_NUMBER.fullmatch(_tidy(label)) for label in self._first_ids), []
        for kind, form in (_NOT_CLASSES | (_NOT_CLASSES_AMONG_NUMBERS if has_numbers else {})).items():
            if odd := [label for label in new if form.fullmatch(_tidy(label))]:
                rows = [f"{row} ({excerpt(label, 20)})" for label in odd for row in self._first_ids[label]]
                count = sum(self._counts[label] for label in odd)
                more = f" and {count - _ROWS_NAMED:,} more" * (count > _ROWS_NAMED)
                findings.append(f"{kind} at {', '.join(rows[:_ROWS_NAMED])}{more}")
        if findings:
            raise CommandError(f"{self.path} has labels that are not classes: {'; '.join(findings)}")
        return [label for label in self._first_ids if _key(label) in known or _key(label) not in _NO_LABEL]


def _tidy(label: str) -> str:
    label = unicodedata.normalize("NFC", label.strip())
    is_whole = _DECIMAL.fullmatch(label) and float(label).is_integer()  # pandas writes 1.0 in a column with a gap
    return str(int(float(label))) if is_whole else label


def _key(label: str) -> str:
    return _tidy(label).casefold()
