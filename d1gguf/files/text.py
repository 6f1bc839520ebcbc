"""Users' text, JSON, JSON lines and YAML files, read into plain values."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ..errors import InvalidRequest, naming
from ..request.values import MAX_DOCUMENT_CHARACTERS, unique_keys

STDIN = Path("-")
UTF_8 = "utf-8-sig"  # with or without a BOM


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def is_pipe(path: Path) -> bool:
    """Whether it can be read only once."""
    return path == STDIN or path.is_fifo()


@contextmanager
def open_text(path: Path, encoding: str = UTF_8, **options: Any) -> Iterator[IO[str]]:
    try:
        source = sys.stdin.fileno() if path == STDIN else path
        with open(source, encoding=encoding, closefd=path != STDIN, **options) as stream:
            yield stream
    except UnicodeError:
        name = "UTF-8" if encoding == UTF_8 else encoding
        raise InvalidRequest(f"{path} is not {name} text; save it as UTF-8") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """All of a file. `require_utf_8` refuses any of it that is not UTF-8."""
    with open_text(path, errors="surrogateescape") as stream:
        return _within_limit(stream.read(MAX_DOCUMENT_CHARACTERS + 1), path)


def require_utf_8(text: str) -> str:
    try:
        text.encode()
    except UnicodeError:
        raise InvalidRequest("not UTF-8 text; save it as UTF-8") from None
    return text


def numbered_lines(path: Path, encoding: str = UTF_8) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. `parse_json` refuses any not UTF-8."""
    with open_text(path, encoding, errors="surrogateescape") as stream:
        lines = iter(lambda: stream.readline(MAX_DOCUMENT_CHARACTERS + 1), "")
        for number, line in enumerate(lines, 1):
            if _within_limit(line, f"{path} line {number}").strip():
                yield number, line


def _within_limit(text: str, name: object) -> str:
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise InvalidRequest(f"{name} is longer than {MAX_DOCUMENT_CHARACTERS:,} characters")
    return text


def parse_json(text: str | bytes) -> Any:
    try:
        text = require_utf_8(text) if isinstance(text, str) else text
        return json.loads(text, object_pairs_hook=unique_keys)
    except InvalidRequest:
        raise
    except UnicodeError:
        raise InvalidRequest("not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InvalidRequest(f"not valid JSON: {error}") from None
    except RecursionError:
        raise InvalidRequest("the JSON is nested too deeply") from None


def _parse_yaml(text: str) -> Any:
    import yaml

    class WordsLoader(yaml.SafeLoader):
        """Only null is special, so `no`, `on` and `007` stay the words that they are."""

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            return unique_keys(
                (self.construct_scalar(key), self.construct_object(value, deep))
                for key, value in node.value
            )

    WordsLoader.yaml_implicit_resolvers = {
        first: [rule for rule in rules if rule[0].endswith(":null")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    try:
        return yaml.load(require_utf_8(text), WordsLoader)
    except yaml.YAMLError as error:
        raise InvalidRequest(f"not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise InvalidRequest("the YAML is nested too deeply") from None


def read_document(path: Path) -> Any:
    text = read_text(path)
    with naming(name_of(path)):
        return _parse_yaml(text) if path.suffix.lower() in (".yaml", ".yml") else parse_json(text)
