"""Reaching a checkpoint's files, and the flags that settle what they leave in doubt."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from transformers.utils.hub import cached_file

from igserve.export.errors import ExportError


@dataclass(frozen=True)
class Overrides:
    """None: as the checkpoint's files say."""

    tokenizer_from: Literal["file", "config"] | None = None
    token_types: bool | None = None
    ignore_custom: bool = False

    def refuse_custom(self, finding: str) -> None:
        if not self.ignore_custom:
            raise ExportError(
                f"{finding}, so its answers may differ from the plain model's; if they do not, pass --ignore-custom"
            )


def optional_file(source: str, name: str) -> Path | None:
    """Of a folder or a hub model."""
    with loading(source):
        found = cached_file(
            source, name, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
        )
    return Path(found) if found else None


@contextmanager
def loading(what: str | Path) -> Iterator[None]:
    """The loaders raise errors of many kinds, for causes that all lie in the user's files or network."""
    try:
        yield
    except pickle.UnpicklingError as error:
        raise ExportError(f"cannot load {what}: it is not plain tensors, and unpickling it could run code") from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ExportError(f"cannot load {what}: {cause}") from error
