"""The work folder: everything long is made once there, so that a stopped run goes on."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..api import D1, quantize_file
from ..display.notices import say_once, track
from ..files import stored
from ..files.record import Record, key_of
from ..parity.cases import Case
from ..parity.record import checked_result
from ..parity.report import Run, describe_file
from ..parity.results import case_result
from .recipes import Recipe

IMPORTANCE_TOKENS = 16_384


class Workshop:
    def __init__(
        self,
        record: Record,
        source: Path,
        name: str,
        prompts: Sequence[Case],
        settings: dict[str, Any],
    ) -> None:
        """`prompts` make the importance matrix. `settings` are for `D1.load`."""
        self._record, self._folder = record, record.path.parent
        self._source, self._name, self._prompts, self._settings = source, name, prompts, settings

    def file(self, recipe: Recipe) -> Path:
        path = self._folder / f"{self._name}-{recipe.name}.gguf"
        if not path.exists():
            importance = self._importance()
            say_once(f"Quantizing to {recipe.name}")
            with stored.replacing(path) as draft:
                threads = self._settings["threads"]
                quantize_file(
                    self._source, draft, recipe.mix, importance, recipe.overrides, threads
                )
        return path

    def size(self, recipe: Recipe) -> int:
        return self.file(recipe).stat().st_size

    def run(self, recipe: Recipe, cases: Sequence[Case]) -> Run:
        def key(part: str) -> str:
            return key_of(recipe.name, part)

        missing = [case for case in cases if key(case.sha256) not in self._record]
        if missing or key("facts") not in self._record:
            with D1.load(self.file(recipe), **self._settings) as model:
                self._record.add(key("facts"), describe_file(model))
                for case in track(missing, f"cases on {recipe.name}"):
                    self._record.add(key(case.sha256), asdict(case_result(model, case)))
        results = [checked_result(self._record.get(key(case.sha256)), case) for case in cases]
        return self._record.get(key("facts")) or {}, [result for result in results if result]

    def _importance(self) -> dict[str, Any]:
        path = self._folder / "importance.npz"
        if not path.exists():
            say_once("Measuring which weights matter to your prompts")
            # With no cache, since a state that is met again counts again.
            settings: Any = self._settings | {"device": "cpu", "cache_bytes": 0}
            with D1.load(self._source, **settings) as model:
                chosen, tokens = [], 0
                for case in self._prompts:
                    if tokens < IMPORTANCE_TOKENS:
                        chosen.append(case.request)
                        tokens += model.prepare(case.request).size
                matrix: Any = model.importance(track(chosen, "prompts"))
            with stored.replacing(path) as draft, draft.open("wb") as stream:
                np.savez(stream, **matrix)
        with np.load(path) as saved:
            return dict(saved)
