"""A progress bar on the error stream, which shows only on a terminal and leaves nothing behind."""

import sys
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn


class ProgressBar:
    def __init__(self, title: str, items: int | Sized) -> None:
        """Items are counted only if the bar shows, as that may take a reading of their file."""
        console = Console(stderr=True)
        columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._bar.disable = not console.is_terminal
        self._items = items if isinstance(items, int) else len(items) if console.is_terminal else 0
        self._task, self._started = self._bar.add_task("", total=self._items), time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:  # rich would print an empty line
            self._bar.stop()

    def advance(self, items: float) -> None:
        """Any thread may call it, with a part of an item too."""
        if self._bar.disable:
            return
        self._bar.advance(self._task, items)
        if (done := self._bar.tasks[0].completed) > 0:
            left = timedelta(seconds=round((time.monotonic() - self._started) * max(0, self._items / done - 1)))
            counted = f"{int(done + 1e-9):,} of {self._items:,}, " if self._items > 1 else ""
            self._bar.update(self._task, description=f"{counted}{left} left")

    @contextmanager
    def making_way(self) -> Iterator[None]:
        """For output to the same terminal."""
        shares_terminal = sys.stdout.isatty()
        if shares_terminal:
            self.__exit__()
        yield
        if shares_terminal:
            self._bar.start()
