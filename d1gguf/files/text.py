"""Users' JSON, JSON lines and YAML files, read into plain values."""

import json
import os
import sys
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ..errors import InvalidRequest
from ..request.schema import (
    Question,
    Request,
    fold_keys,
    parse_questions,
    parse_request,
    unique_keys,
)

STDIN = Path("-")
UTF_8 = "utf-8-sig"  # with or without a BOM
_PICTURE_FIELDS = ("image", "picture", "photo", "file", "asset", "image_url")
MAX_DOCUMENT_CHARACTERS = 64 << 20


@contextmanager
def open_text(path: Path, encoding: str = UTF_8, errors: str = "strict") -> Iterator[IO[str]]:
    try:
        source = sys.stdin.fileno() if path == STDIN else path
        with open(source, encoding=encoding, errors=errors, closefd=path != STDIN) as stream:
            yield stream
    except UnicodeError:
        name = "UTF-8" if encoding == UTF_8 else encoding
        raise InvalidRequest(f"{path} is not {name} text; save it as UTF-8") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    with open_text(path) as stream:
        return _within_limit(stream.read(MAX_DOCUMENT_CHARACTERS + 1), path)


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. `parse_json` refuses any not UTF-8."""
    with open_text(path, errors="surrogateescape") as stream:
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
        if isinstance(text, str):
            text.encode()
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
        return yaml.load(text, WordsLoader)
    except yaml.YAMLError as error:
        raise InvalidRequest(f"not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise InvalidRequest("the YAML is nested too deeply") from None


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the name of a file or line before any complaint about its content."""
    try:
        yield
    except InvalidRequest as error:
        raise type(error)(f"{source}: {error}") from None


def read_document(path: Path) -> Any:
    text = read_text(path)
    with naming("standard input" if path == STDIN else path):
        return _parse_yaml(text) if path.suffix.lower() in (".yaml", ".yml") else parse_json(text)


def read_state(path: Path) -> Any:
    """A .json file's value, or any other file's text without the line breaks around it."""
    return read_document(path) if path.suffix.lower() == ".json" else read_text(path).strip("\n")


def read_questions(path: Path) -> dict[str, Question]:
    """A map of questions, bare or under the key `questions`."""
    document = read_document(path)
    with naming(path):
        if isinstance(document, Mapping):
            inner = next((v for k, v in document.items() if k.lower() == "questions"), None)
            if isinstance(inner, Mapping) and "instructions" not in inner:
                document = inner
        return parse_questions(document)


def request_fields(document: Any) -> dict[str, Any]:
    if not isinstance(document, Mapping):
        raise InvalidRequest("expected an object with `state` and `questions`")
    fields = fold_keys(document)
    if "state" not in fields and not fields.get("images"):
        raise InvalidRequest("is missing; write null if there is none", ["state"])
    refuse_stray_pictures(fields, known=["images", "file"])  # cases often name their source file
    return fields


def names_pictures(field: str) -> bool:
    return field.lower().removesuffix("s") in _PICTURE_FIELDS


def refuse_stray_pictures(fields: Iterable[str], known: Sequence[str]) -> None:
    """Unknown fields are ignored, but a request must never be answered without its picture."""
    for name in fields:
        if name not in known and names_pictures(name):
            raise InvalidRequest("pictures go in a list named `images`", [name])


def request_from(fields: Mapping[str, Any], folder: Path) -> Request:
    """The request in a file's fields. Its pictures are data URLs, or paths from `folder`."""
    images = fields.get("images") or []
    sources = [
        picture_source(i, folder) for i in (images if isinstance(images, list) else [images])
    ]
    return parse_request(fields.get("state"), fields.get("questions"), sources)


def picture_source(text: Any, folder: Path) -> bytes | Path:
    if not isinstance(text, str | os.PathLike):
        raise InvalidRequest("expected a path or a data URL", ["images"])
    if isinstance(text, str) and text.startswith("data:"):
        return decode_base64(text, ["images"])
    return folder / text


def decode_base64(text: Any, where: list[str | int]) -> bytes:
    """The bytes of a data URL or of bare base64."""
    try:
        data = text.partition(";base64,")[2] if text.startswith("data:") else text
        return b64decode("".join(data.split()), validate=True)
    except (AttributeError, ValueError):
        raise InvalidRequest("expected a picture as base64 or a base64 data URL", where) from None
