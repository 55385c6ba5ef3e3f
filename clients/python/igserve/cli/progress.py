"""A progress bar on the error stream, which shows only on a terminal and leaves nothing behind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, float | None], None]]:
    """Gives a function that takes the fraction done and the seconds left."""
    console = Console(stderr=True)
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)

        def update(fraction_done: float, seconds_left: float | None) -> None:
            left = "" if seconds_left is None else f"{timedelta(seconds=round(seconds_left))} left"
            bar.update(task, completed=fraction_done, description=left)

        yield update
