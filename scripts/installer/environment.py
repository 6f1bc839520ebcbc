"""The virtual environment, and the choices that it was made with."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def pip(self, *arguments: str | Path) -> list[str | Path]:
        return [self.python, "-m", "pip", "--disable-pip-version-check", *arguments]

    def earlier_choices(self) -> dict[str, Any]:
        """So that adding an extra does not swap the backend."""
        return json.loads(self._record.read_bytes()) if self._record.exists() else {}

    def keep_choices(self, **choices: Any) -> None:
        self._record.write_text(json.dumps(choices), "utf-8")

    @property
    def _record(self) -> Path:
        return self.folder / "d1gguf-choices.json"
