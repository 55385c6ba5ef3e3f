"""An evaluation's figures, for a person at a terminal."""

from collections.abc import Mapping, Sequence
from heapq import nlargest
from shutil import get_terminal_size
from typing import Any

from rich.cells import cell_len

from igserve.cli.terminal import excerpt, show, show_table

Summary = Mapping[str, Any]

_ROWS_SHOWN = 12
_PIPE_WIDTH = 100
_FIGURES = "precision", "recall", "f1"
_FIGURES_WIDTH = 40


def show_single_label(summary: Summary, left_out: str) -> None:
    show(f"Accuracy {summary['accuracy']:.1%}: {summary['correct']:,} of {summary['evaluated']:,}{left_out}")
    _show_by_label(summary, ["macro"])
    _show_confusion(summary["labels"], summary["confusion"])


def show_multi_label(summary: Summary, left_out: str) -> None:
    right = f"all labels are right for {summary['correct']:,} of {summary['evaluated']:,} inputs"
    show(f"Micro-averaged F1 {summary['micro']['f1']:.1%}; {right}{left_out}")
    _show_by_label(summary, ["macro", "micro"])


def show_score(summary: Summary, left_out: str) -> None:
    pearson, spearman = ("undefined" if summary[k] is None else f"{summary[k]:.3f}" for k in ("pearson", "spearman"))
    show(
        f"Correlation {pearson} (Pearson) and {spearman} (Spearman), on {summary['evaluated']:,} inputs{left_out}",
        f"Of the model's {summary['compared']}: mean absolute error {summary['mean_absolute_error']:.4g}, "
        f"root mean squared error {summary['root_mean_squared_error']:.4g}",
    )


def _show_by_label(summary: Summary, averages: Sequence[str]) -> None:
    labels = list(summary["by_label"].items())
    if len(labels) > _ROWS_SHOWN:
        present = [(label, own) for label, own in labels if own["support"]]
        labels = sorted(present, key=lambda row: row[1]["f1"])[:_ROWS_SHOWN]
        show("", f"The {len(labels)} weakest of {len(present):,} labels; --json has them all.")
    else:
        show("")
    rows = [
        (excerpt(name, _room() - _FIGURES_WIDTH), *(f"{own[each]:.1%}" for each in _FIGURES), f"{own['support']:,}")
        for name, own in [*labels, *((f"({kind} average)", summary[kind]) for kind in averages)]
    ]
    show_table(("label", "precision", "recall", "F1", "true"), rows)


def _show_confusion(labels: Sequence[str], matrix: Sequence[Sequence[int]]) -> None:
    """As a matrix if that fits the terminal, and else as a list of the commonest mistakes."""
    header = ["true \\ predicted", *labels]
    rows = [[label, *map(str, row)] for label, row in zip(labels, matrix, strict=True)]
    room = _room()
    if sum(2 + max(map(cell_len, column)) for column in zip(header, *rows, strict=True)) - 2 <= room:
        show("")
        show_table(header, rows)
        return
    mistakes = [(count, i, j) for i, row in enumerate(matrix) for j, count in enumerate(row) if count and i != j]
    commonest, names = nlargest(_ROWS_SHOWN, mistakes), [excerpt(label, room // 2 - 6) for label in labels]
    if commonest:
        show("", f"The {len(commonest)} commonest of {len(mistakes):,} kinds of mistake; --json has them all.")
        show_table(("inputs", "true", "predicted"), [(f"{count:,}", names[i], names[j]) for count, i, j in commonest])


def _room() -> int:
    return max(get_terminal_size((_PIPE_WIDTH, 0)).columns, _FIGURES_WIDTH + 16)
