"""Where an unfinished run keeps its state: beside its output, so that the output is whole or absent."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from igserve.export.errors import ExportError
from igserve.export.staging import staged

_SETTINGS, _LOCK = "run.json", "lock"
_WRITTEN_LAST = "trainer_state.json"


class Workspace:
    def __init__(self, out: Path) -> None:
        self._out = out.resolve()
        if self._out == Path.cwd() or self._out.is_mount():
            raise ExportError(f"{out} cannot be replaced by the result: let --out name a new folder inside it")
        self.folder = self._out.with_name(f"{self._out.name}.unfinished")
        self._check_out("a trained model is never overwritten: choose another --out")

    @contextmanager
    def resuming(self, settings: dict[str, Any]) -> Iterator[Path | None]:
        """Gives the last whole checkpoint of a run with these very settings, if there is one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if (names := {path.name for path in self.folder.iterdir()} - {_LOCK}) and _SETTINGS not in names:
            raise ExportError(f"{self.folder} is in the way: move it, or choose another --out")
        try:
            with filelock.FileLock(self.folder / _LOCK, timeout=0):
                yield self._last_checkpoint(settings)
        except filelock.Timeout as error:
            raise ExportError(f"another run is using {self.folder}") from error
        shutil.rmtree(self.folder)

    def deliver(self, save: Callable[[Path], None]) -> None:
        self._check_out("the run is complete: move that away, and repeat the command to get the result")
        with staged(self._out) as folder:
            save(folder)

    def _check_out(self, advice: str) -> None:
        if self._out.exists() and (self._out.is_file() or any(self._out.iterdir())):
            raise ExportError(f"{self._out} is in use, and {advice}")

    def _last_checkpoint(self, settings: dict[str, Any]) -> Path | None:
        if not (saved := [folder for folder in self.folder.glob("checkpoint-*") if _read(folder / _WRITTEN_LAST)]):
            (self.folder / _SETTINGS).write_text(json.dumps(settings))
            return None
        earlier = _read(self.folder / _SETTINGS)
        if changed := [name.replace("_", " ") for name in settings if settings[name] != earlier.get(name)]:
            raise ExportError(
                f"{self.folder} holds an unfinished run that differs in its {' and '.join(changed)}: "
                "repeat its command to finish it, or delete it"
            )
        return max(saved, key=lambda folder: int(folder.name.rpartition("-")[2]))


def _read(file: Path) -> Any:
    """Empty if the run was killed before the file was whole."""
    try:
        return json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
