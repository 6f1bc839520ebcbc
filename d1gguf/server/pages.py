"""The playground's files, which anyone may read."""

from functools import partial
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import Response

_FOLDER = Path(__file__).with_name("playground")
# Named here, since Windows takes them from a registry that often calls scripts plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data: blob:; "
        "connect-src 'self'; frame-ancestors 'none'"
    ),
}
FILES = {
    "/" if file.name == "index.html" else f"/playground/{file.name}": file
    for file in _FOLDER.iterdir()
    if file.suffix in _TYPES
}


def add_playground(app: FastAPI) -> None:
    for path, file in FILES.items():
        app.add_route(path, partial(_page, file), methods=["GET"], include_in_schema=False)


def _page(file: Path, _: Request) -> Response:
    return Response(file.read_bytes(), headers=_HEADERS, media_type=_TYPES[file.suffix])
