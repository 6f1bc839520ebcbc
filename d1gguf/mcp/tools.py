"""What the tools do. The model loads at the first call, so the handshake never waits for it."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.request import url2pathname

from ..errors import InvalidRequest
from ..request.document import read_request
from ..request.questions import CheckedQuestions
from ..request.schema import MAX_IMAGES, MAX_LEVELS, MAX_OPTIONS, MAX_PATH_TOKENS, Request

if TYPE_CHECKING:
    from ..api import D1


class Tools:
    def __init__(
        self, load: Callable[[], "D1"], questions: CheckedQuestions | None, folders: Sequence[str]
    ) -> None:
        self.questions, self.folders = questions, list(map(_folder, folders))
        self._load = load
        self._loading: Future[D1] | None = None

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        if name == "model_info":
            return _about(await self._model())
        if name == "ask_questions":
            if "questions" in arguments:
                raise InvalidRequest("this tool's questions are fixed; use `decide`", ["questions"])
            arguments = {**arguments, "questions": self.questions}
        request = await asyncio.to_thread(self._request, arguments)
        return await (await self._model()).answer_async(request)

    def _request(self, arguments: dict[str, Any]) -> Request:
        if isinstance(listed := arguments.get("images"), list):
            arguments = {**arguments, "images": list(map(_as_path, listed))}
        request = read_request(arguments, folder=self.folders[0] if self.folders else Path())
        images = (
            self._allowed(i, n) if isinstance(i, Path) else i for n, i in enumerate(request.images)
        )
        return replace(request, images=tuple(images))

    def _allowed(self, path: Path, index: int) -> Path:
        """The same refusal whether or not a path outside exists."""
        real = Path(os.path.realpath(str(path).replace("\0", "")))
        if not any(map(real.is_relative_to, self.folders)):
            allowed = ", ".join(map(str, self.folders)) or "a folder named with --allow-folder"
            reason = f"give a picture as a data URL, or as a path within {allowed}"
            raise InvalidRequest(reason, ["images", index])
        if not os.path.isfile(real):  # noqa: PTH113 (Path.is_file raises on some bad names)
            raise InvalidRequest(f"there is no file {str(real)[:300]}", ["images", index])
        return real

    async def _model(self) -> "D1":
        """A load outlives a call that is cancelled, and one that failed is tried again."""
        if not self._loading or (self._loading.done() and self._loading.exception()):
            self._loading = Future()
            self._loading.set_running_or_notify_cancel()
            # A daemon, so that a download does not keep the process after its host has gone.
            threading.Thread(target=self._fill, args=[self._loading], daemon=True).start()
        return await asyncio.wrap_future(self._loading)

    def _fill(self, loading: "Future[D1]") -> None:
        try:
            loading.set_result(self._load())
        except Exception as error:
            loading.set_exception(error)


def _folder(given: str) -> Path:
    """An empty name, as from an unset variable, must not stand for the current folder."""
    if not (given and (folder := Path(_as_path(given))).is_dir()):
        raise InvalidRequest(f"--allow-folder: {given!r} is not a folder")
    return folder.resolve()


def _as_path(given: Any) -> Any:
    """Hosts start us with no shell, and assistants often write a path as a URL."""
    if isinstance(given, str) and given.startswith("file:///"):
        return url2pathname(given.removeprefix("file://"))
    return Path.home() / given[2:] if isinstance(given, str) and given.startswith("~/") else given


def _about(model: "D1") -> dict[str, Any]:
    return {
        "model": model.files.name,
        "description": model.files.description,
        "reads_pictures": model.files.has_projector,
        **asdict(model.runtime),
        "limits": {
            "tokens": MAX_PATH_TOKENS,
            "options": MAX_OPTIONS,
            "levels": MAX_LEVELS,
            "images": MAX_IMAGES,
        },
    }
