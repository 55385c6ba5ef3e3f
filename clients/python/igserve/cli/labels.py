"""Labelled inputs, and what their labels stand for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path

from igserve.cli import columns, items, label_cells, span_cells
from igserve.cli.errors import CommandError
from igserve.cli.items import Item
from igserve.cli.label_cells import WHOLE_NUMBER, key, tidy
from igserve.cli.rows import Format, open_rows
from igserve.cli.terminal import complain, excerpt
from igserve.cli.text_file import TextFile
from igserve.client.true_spans import TrueSpans
from igserve.tags import kinds_of

_NO_LABEL = "", "-", "-1"  # SNLI marks a pair that its annotators split on with "-", and its copy on the hub with -1
_ROWS_NAMED = 3

# By the labels as the data spells them: a class, several, a score, or spans. Those that mean "unlabelled" are absent.
Meanings = Mapping[str, str | tuple[str, ...] | float | TrueSpans]


class LabelledData:
    def __init__(
        self, path: Path, given: Format, label_columns: Sequence[str], tags: Sequence[str], known: Sequence[str] = ()
    ) -> None:
        """A file with no label column may have one of 0 and 1 for each of the `known` labels."""
        self.path, self._tags = path, tags
        self.declared: list[str] = []  # the labels that have a column or a place of their own, used or not
        self._unlabelled_lists = ("-", "-1", "") if path.is_dir() else ("-", "-1")
        self._items: items.Items
        if path.is_dir():
            self._items = items.in_label_folders(path, given.charset)
        else:
            file = TextFile(path)
            self.declared = list(label_columns or _columns_named_as(known, file, given))
            if marks := {columns.HAS_LABEL + name: name for name in self.declared}:
                given = given._replace(columns={**given.columns, "label": "", **marks})
            self._items = items.RowItems(path, given, file)
        self._counts = Counter[str | None]()
        self._first_ids: dict[str, list[str]] = defaultdict(list)
        self.kinds: set[str] = set()  # "pages" or "texts"
        first_problem = None
        for item in self._items:
            first_problem = first_problem or (item.problem and f"{item.id}: {item.problem}")
            self._counts[item.label] += 1
            self.kinds.add("pages" if item.is_page else "texts")
            if item.label is not None and self._counts[item.label] <= _ROWS_NAMED:
                self._first_ids[item.label].append(str(item.id))
        if all(key(label) in _NO_LABEL for label in self._first_ids):
            cause = f"{path} has no labelled inputs: "
            if not isinstance(rows := self._items, items.RowItems):
                raise CommandError(cause + "pages and texts need a folder for each label")
            if first_problem and "label" in rows.places:
                raise CommandError(cause + first_problem)
            tagged = ", or that of tagged tokens with --columns tokens=NAME" * self._has_column("tokens")
            raise columns.refusal(f"{cause}name their column with --columns label=NAME{tagged}", rows.names)

    def likely_task(self) -> str:
        labels = [tidy(label) for label in self._first_ids if label not in ("", "-")]
        has_fields = self._has_column(columns.FIELDS) and any(label.startswith("{") for label in labels)
        if has_fields or (isinstance(self._items, items.RowItems) and "tokens" in self._items.places):
            return "token_labels"
        if all(label_cells.is_list(label) or label == "-1" for label in labels):
            if self._has_column("tokens") or any(map(span_cells.may_mark_spans, labels)):
                advice = "name the column of tagged tokens with --columns tokens=NAME, or else pass --task multi_label"
                raise CommandError(f"{self.path} has lists that may mark spans; offsets are not read, so {advice}")
            return "multi_label"
        scores = [None if "," in label else label_cells.as_score(label) for label in labels]  # "1,2" may be a list
        return "score" if None not in scores and any(score and score % 1 for score in scores) else "single_label"

    def classes_of_model(self, labels: Sequence[str]) -> dict[str, str]:
        used = self._class_labels({key(label): label for label in labels})
        return self._models_names({label: label for label in used}, labels)

    def classes_to_learn(self, known: Iterable[str], are_literal: bool = False) -> dict[str, str]:
        """A label that is one of those `known` is spelt as it is."""
        spellings = {key(label): label for label in known}
        labels = [label for label in self._first_ids if label not in ("", "-")]
        if not are_literal:
            advice = "; if they are, pass --literal-labels, and otherwise --task score or multi_label"
            labels = self._class_labels(spellings, advice)
        if "-1" in map(key, self._first_ids.keys() - labels):
            complain(f"{self.path}: rows labelled -1 count as unlabelled; if -1 is a class, pass --literal-labels")
        return {label: spellings.setdefault(key(label), tidy(label)) for label in labels}

    def lists_of_model(self, labels: Sequence[str]) -> dict[str, tuple[str, ...]]:
        lists = self._lists(labels, must_fit=True)
        names = self._models_names({name: label for label, own in reversed(lists.items()) for name in own}, labels)
        return {label: tuple({names[name]: None for name in own}) for label, own in lists.items()}

    def lists_to_learn(self, known: Iterable[str], are_literal: bool = False) -> dict[str, tuple[str, ...]]:
        spellings = {key(label): label for label in known}

        def spelt(names: list[str]) -> tuple[str, ...]:
            return tuple({spellings.setdefault(key(name), tidy(name)): None for name in names})

        lists = self._lists([*spellings.values()])
        self.declared = list(spelt(self.declared))
        return {label: spelt(own) for label, own in lists.items()}

    def scores_of_model(self, labels: Sequence[str]) -> dict[str, float]:
        if len(labels) > 1:
            raise CommandError(f"a row has one score, and the model gives {len(labels)}")
        return self.scores()

    def scores(self) -> dict[str, float]:
        scores = {label: label_cells.as_score(label) for label in self._first_ids if label not in ("", "-")}
        if odd := [label for label, score in scores.items() if score is None]:
            raise CommandError(f"{self.path} has labels that are not scores, at {self._rows_with(odd)}")
        return {label: score or 0.0 for label, score in scores.items()}

    def spans_of_model(self, labels: Sequence[str]) -> dict[str, TrueSpans]:
        meanings, kinds = self.spans(), kinds_of(labels)
        for cell, spans in meanings.items():
            if unknown := [label for label in spans.labels() if label not in kinds]:
                row = self._first_ids[cell][0]
                raise CommandError(f"{row}: unknown label {unknown[0]!r}; the model's are {', '.join(kinds)}")
        return meanings

    def spans(self) -> dict[str, TrueSpans]:
        meanings = {}
        for cell, rows in self._first_ids.items():
            try:
                if cell not in _NO_LABEL:
                    meanings[cell] = span_cells.true_spans(cell, self._tags)
            except CommandError as error:
                raise CommandError(f"{rows[0]}: {error}") from error
        return meanings

    def labelled(self, meanings: Meanings) -> Iterator[Item]:
        """A row that lacks even an empty label is among them, to fail."""
        return (item for item in self._items if item.label is None or item.label in meanings)

    def counts(self, meanings: Meanings) -> tuple[int, int]:
        """Of what `labelled` gives, and of the rest."""
        count = sum(count for label, count in self._counts.items() if label is None or label in meanings)
        return count, self._counts.total() - count

    def _has_column(self, name: str) -> bool:
        return isinstance(self._items, items.RowItems) and name in map(key, self._items.names)

    def _models_names(self, cells: Mapping[str, str], labels: Sequence[str]) -> dict[str, str]:
        """`cells` has one that holds each name. Names are the model's, or numbers that count its outputs from 0."""
        known = {key(label): label for label in labels}
        numbers = {} if any(map(WHOLE_NUMBER.fullmatch, known)) else {str(n): name for n, name in enumerate(labels)}
        names = {name: name if name in labels else (numbers | known).get(key(name), "") for name in cells}
        if unknown := [name for name, own in names.items() if not own]:
            row = self._first_ids[cells[unknown[0]]][0]
            raise CommandError(f"{row}: unknown label {unknown[0]!r}; the model's are {', '.join(labels)}")
        if counted := [f"{number} = {name}" for number, name in numbers.items() if number in map(key, cells)]:
            complain(f"numbers stand for the model's labels in its own order: {excerpt(', '.join(counted), 200)}")
        return names

    def _lists(self, known: Sequence[str], must_fit: bool = False) -> dict[str, list[str]]:
        """An empty cell is an input with no labels."""
        names = {*map(key, known)}
        cells = [cell for cell in self._first_ids if key(cell) not in self._unlabelled_lists]
        lists = {cell: [cell] if key(cell) in names else label_cells.as_list(cell) for cell in cells}
        if odd := [cell for cell, own in lists.items() if not label_cells.are_names(cell, own, names)]:
            raise CommandError(f"{self.path} has labels that are not lists of names, at {self._rows_with(odd)}")
        if not label_cells.are_marks(lists.values()):
            return lists
        length = Counter(len(own) for own in lists.values() if own).most_common(1)[0][0]
        if odd := [cell for cell, own in lists.items() if len(own) not in (0, length)]:
            raise CommandError(f"{self.path} marks {length} labels with 0 or 1, but not at {self._rows_with(odd)}")
        if must_fit and length != len(known):
            raise CommandError(f"{self.path} marks {length} labels with 0 or 1, and the model has {len(known)}")
        self.declared = list(known) if length == len(known) else [*map(str, range(length))]
        return {cell: list(compress(self.declared, map(label_cells.as_mark, own))) for cell, own in lists.items()}

    def _class_labels(self, known: Mapping[str, str], advice: str = "") -> list[str]:
        """A label that the model has is a class, whatever it looks like."""
        keys = {*known, *map(key, self._first_ids)}
        has_numbers = any(map(WHOLE_NUMBER.fullmatch, keys))
        odd: dict[str, list[str]] = defaultdict(list)
        for label in self._first_ids:
            if key(label) not in known and (kind := label_cells.other_than_a_class(tidy(label), keys, has_numbers)):
                odd[kind].append(label)
        if odd:
            findings = "; ".join(f"{kind} at {self._rows_with(labels)}" for kind, labels in odd.items())
            raise CommandError(f"{self.path} has labels that are not classes: {findings}{advice}")
        return [label for label in self._first_ids if key(label) in known or key(label) not in _NO_LABEL]

    def _rows_with(self, labels: list[str]) -> str:
        rows = [f"{row} ({excerpt(label, 20)})" for label in labels[:_ROWS_NAMED] for row in self._first_ids[label]]
        more = sum(self._counts[label] for label in labels) - _ROWS_NAMED
        return ", ".join(rows[:_ROWS_NAMED]) + f" and {more:,} more" * (more > 0)


def _columns_named_as(labels: Sequence[str], file: TextFile, given: Format) -> Sequence[str]:
    """All of them, if the file has them all and no column of labels."""
    rows = open_rows(file, given) if labels else None
    return labels if rows and "label" not in rows.places and {*map(key, labels)} <= {*map(key, rows.names)} else ()
