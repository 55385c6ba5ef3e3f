"""Where an unfinished run keeps its state: beside its output, so that the output is whole or absent."""

import json
import shutil
from pathlib import Path
from typing import Any

from igserve.export.errors import ExportError

_SETTINGS = "run.json"
_WRITTEN_LAST = "trainer_state.json"


class Workspace:
    def __init__(self, out: Path) -> None:
        self.out = out.resolve()
        self.folder = self.out.with_name(f"{self.out.name}.unfinished")
        if self.out.exists() and (self.out.is_file() or any(self.out.iterdir())):
            raise ExportError(f"{out} exists, and a trained model is never overwritten: choose another --out")

    def resume(self, settings: dict[str, Any]) -> Path | None:
        """The last whole checkpoint of a run with these very settings, if there is one."""
        file = self.folder / _SETTINGS
        if self.folder.exists() and not file.is_file() and any(self.folder.iterdir()):
            raise ExportError(f"{self.folder} is in the way: move it, or choose another --out")
        if not (saved := [state.parent for state in self.folder.glob(f"checkpoint-*/{_WRITTEN_LAST}")]):
            self.folder.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(settings))
            return None
        earlier = json.loads(file.read_text())
        if changed := [name.replace("_", " ") for name in settings if settings[name] != earlier.get(name)]:
            raise ExportError(
                f"{self.folder} holds an unfinished run that differs in its {' and '.join(changed)}: "
                "repeat its command to finish it, or delete it"
            )
        return max(saved, key=lambda folder: int(folder.name.rpartition("-")[2]))

    def remove(self) -> None:
        shutil.rmtree(self.folder)
