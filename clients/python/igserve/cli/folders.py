"""Finding the pages and texts in a folder."""

from collections.abc import Callable
from pathlib import Path

from igserve.cli.errors import CommandError

_PAGE_SUFFIXES = {".html", ".htm", ".xhtml"}


def is_page_file(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".gz")).suffix in _PAGE_SUFFIXES


def is_text_file(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(".txt")


def pages_in(folder: Path) -> list[Path]:
    if not (files := files_in(folder, is_page_file)):
        raise CommandError(f"{folder} has no pages: their names end in .html, .htm or .xhtml, and perhaps .gz")
    return files


def texts_in(folder: Path) -> list[Path]:
    if not (files := files_in(folder, is_text_file)):
        raise CommandError(f"{folder} has no texts: their names end in .txt, and perhaps .gz")
    return files


def files_in(folder: Path, is_wanted: Callable[[Path], bool]) -> list[Path]:
    """At any depth, and through the folder's own links. Hidden files, as macOS adds them, are passed over."""
    found = [path for child in folder.iterdir() for path in (child, *child.rglob("*"))]
    files = [path for path in sorted(found) if is_wanted(path) and path.is_file()]
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]
