"""Run Liquid AI's d1 decision model with llama.cpp."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import D1Error, EngineError, InvalidRequest, MemoryShort, ModelError, RequestTooLarge

if TYPE_CHECKING:
    from .api import D1
    from .request.reply import Answer, ChoiceAnswer, NoulAnswer, Reply, ScoreAnswer, Usage
    from .request.schema import Choice, Multi, Noul, Questions, Score
    from .typed import Decision, Levels, Options

__version__ = "0.1.0"
__all__ = [
    "D1",
    "Answer",
    "Choice",
    "ChoiceAnswer",
    "D1Error",
    "Decision",
    "EngineError",
    "InvalidRequest",
    "Levels",
    "MemoryShort",
    "ModelError",
    "Multi",
    "Noul",
    "NoulAnswer",
    "Options",
    "Questions",
    "Reply",
    "RequestTooLarge",
    "Score",
    "ScoreAnswer",
    "Usage",
]

# Imported on first use, so that `d1gguf --help` starts at once and loads no native library.
_HOMES = ("request.schema", "request.reply", "typed", "api")

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = (import_module(f".{home}", __name__) for home in _HOMES)
        return next(getattr(home, name) for home in homes if hasattr(home, name))
