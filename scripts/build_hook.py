"""Compiles the kernels for this processor while the package is built, so no first answer waits."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from d1gguf.machine import platforms

        if not platforms.has_kernels():
            return
        from d1gguf.kernels import loader

        self._scratch = tempfile.TemporaryDirectory()  # the source may be read-only
        for target in loader.runnable_targets()[:1]:
            path = loader.INSTALLED / loader.object_name(target)
            if not loader.read_object(path):
                folder = loader.INSTALLED if version == "editable" else Path(self._scratch.name)
                loader.build_object(target, folder)
                path = folder / path.name
            if version != "editable":
                build_data["force_include"][str(path)] = f"d1gguf/kernels/compiled/{path.name}"
