"""Run Liquid AI's d1 decision model with llama.cpp."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import D1Error, EngineError, InvalidRequest, MemoryShort, ModelError, RequestTooLarge

if TYPE_CHECKING:
    from .api import D1
    from .request.schema import Choice, Noul, Score
    from .typed import Decision, Levels

__version__ = "0.1.0"
__all__ = [
    "D1",
    "Choice",
    "D1Error",
    "Decision",
    "EngineError",
    "InvalidRequest",
    "Levels",
    "MemoryShort",
    "ModelError",
    "Noul",
    "RequestTooLarge",
    "Score",
]

# Imported on first use, so that `d1gguf --help` starts at once and loads no native library.
_HOMES = {
    "D1": "api",
    "Choice": "request.schema",
    "Noul": "request.schema",
    "Score": "request.schema",
    "Decision": "typed",
    "Levels": "typed",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
