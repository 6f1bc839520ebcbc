"""The exceptions that d1gguf raises on purpose. Each message is fit to show to a user."""

import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class D1Error(Exception):
    """Base of every error below."""


class InvalidRequest(D1Error, ValueError):
    """A state, question, picture, file or setting cannot be used as given."""

    def __init__(self, reason: str, location: Sequence[str | int] = ()) -> None:
        super().__init__(f"{'.'.join(map(str, location))}: {reason}" if location else reason)
        self.reason = reason
        self.location = tuple(location)


class RequestTooLarge(InvalidRequest):
    """A request is past the token limit, or past the memory that is free."""


class MemoryShort(RequestTooLarge):
    """Too little memory is free just now. The request itself is sound, so try it again."""


class ModelError(D1Error):
    """A model cannot be found, downloaded, verified or loaded."""


class EngineError(D1Error):
    """An evaluation failed. The engine stays usable unless it was closed."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the name of a file or line before any complaint about its content."""
    try:
        yield
    except InvalidRequest as error:
        raise type(error)(f"{source}: {error}") from None


def require_extra(extra: str, *modules: str) -> None:
    """Name the install command before an optional import can fail."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise D1Error(
                f"this needs {module}, from the '{extra}' extra. "
                f'In your d1gguf clone, run: {sys.executable} -m pip install ".[{extra}]"'
            )
