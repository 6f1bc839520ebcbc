"""A request, a state, a picture or questions, each from a file of its own."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest, naming
from ..request.document import read_request
from ..request.pictures import held_picture
from ..request.questions import CheckedQuestions, parse_questions
from ..request.schema import Request
from .text import STDIN, is_pipe, name_of, read_document, read_text, require_utf_8

# Bytes over 127 that are not UTF-8 are read as lone surrogates.
_NOT_TEXT = {
    "%PDF-": "a PDF; extract its text, or give its pages as pictures",
    "PK\x03\x04": "an Office document or a zip archive; save its text as a text file",
    "\udc89PNG": "a picture; give it with --image",
    "\udcff\udcd8\udcff": "a picture; give it with --image",
}


def read_request_file(path: Path) -> Request:
    return read_request(read_document(path), folder=path.parent)


def read_state(path: Path) -> Any:
    """A .json file's value, or any other file's text without the line breaks around it."""
    if path.suffix.lower() == ".json":
        return read_document(path)
    text = read_text(path)
    with naming(name_of(path)):
        for signature, kind in _NOT_TEXT.items():
            if text.startswith(signature):
                raise InvalidRequest(f"it is {kind}")
        if not text.strip():
            raise InvalidRequest("it is empty, so there is nothing to decide on")
        return require_utf_8(text).strip("\n")


def read_picture(path: Path) -> Path | bytes:
    """A pipe's bytes, or else the path, which an error can then name."""
    if not is_pipe(path):
        return path
    with naming(name_of(path)), sys.stdin.buffer if path == STDIN else path.open("rb") as stream:
        if not (picture := held_picture(stream, ())):
            raise InvalidRequest("it is empty, so there is no picture")
    return bytes(picture)


def read_questions(path: Path) -> CheckedQuestions:
    """A map of questions, bare or under the key `questions`."""
    document = read_document(path)
    with naming(path):
        if isinstance(document, Mapping):
            inner = next((v for k, v in document.items() if k.lower() == "questions"), None)
            if isinstance(inner, Mapping) and "instructions" not in inner:
                document = inner
        return parse_questions(document)
