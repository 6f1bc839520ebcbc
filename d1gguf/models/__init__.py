"""A model's name or path, turned into local files; official ones are downloaded and verified."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..display.notices import say_once
from ..errors import ModelError
from ..files.stored import file_sha256

DEFAULT_MODEL = "Q4_K_M"
DEMO = "demo"
DEMO_TITLE = "D1Gguf Demo"  # the general.name of every file made from it
DEMO_FOLDER = Path(__file__).parent / "demo"
LOCK_PATH = Path(__file__).parent / "models.lock"
DEMO_NOTICE = (
    "d1gguf: 'demo' is a toy trained on generated support messages and shapes. It is not d1-3B."
)
LICENCE_NOTICE = (
    "d1-3B is under the LFM Open License v1.0, which does not cover commercial use by "
    "organisations with USD 10 million or more in annual revenue."
)
_MODEL, _PROJECTOR = "d1-3B-", "mmproj-d1-3B-"
_WAYS_ON = (
    "Try again when the hub can be reached, use a file that you have with --model PATH "
    "(and --mmproj PATH), or try the toy model with --model demo."
)

NameOrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class LockedFile:
    repo: str
    revision: str
    name: str
    size: int | None
    sha256: str


class ModelFiles:
    """A model's files, as they were when they were found."""

    def __init__(self, name: str, model: Path, projector: Path | LockedFile | None) -> None:
        """A projector that is a `LockedFile` is fetched when a picture first needs it."""
        self.name, self._projector = name, projector
        self._seen: dict[Path, os.stat_result] = {}
        self.model = self._watched(model)
        self.modified = self._seen[self.model].st_mtime
        if isinstance(projector, Path):
            self._projector = self._watched(projector)

    def _watched(self, path: Path) -> Path:
        self._seen = {**self._seen, path.absolute(): path.stat()}
        return path.absolute()

    @property
    def is_demo(self) -> bool:
        return self.model.parent == DEMO_FOLDER.absolute()

    @property
    def description(self) -> str:
        return "A toy model, not d1-3B" if self.is_demo else "A d1 decision model"

    @property
    def has_projector(self) -> bool:
        return self._projector is not None

    @property
    def local_projector(self) -> Path | None:
        return self._projector if isinstance(self._projector, Path) else None

    def projector(self) -> Path | None:
        if isinstance(self._projector, LockedFile):
            self._projector = self._watched(fetch(self._projector))
        return self._projector

    def projector_sha256(self) -> str | None:
        if isinstance(self._projector, LockedFile):
            return self._projector.sha256
        return sha256_of(self._projector) if self._projector else None

    @property
    def size(self) -> int:
        """Of the files that are here."""
        return sum(status.st_size for status in self._seen.values())

    def check_unchanged(self) -> None:
        """The weights are mapped, not copied: a changed file gives other answers, or SIGBUS."""
        for path, seen in self._seen.items():
            if not (path.exists() and _version(path.stat()) == _version(seen)):
                raise ModelError(
                    f"{path.name} was changed or removed after it was loaded; load it again"
                )


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def locked_files(section: str) -> dict[str, LockedFile]:
    """The pinned files of the "gguf" or the "pytorch" repository."""
    pinned = json.loads(LOCK_PATH.read_text("utf-8"))[section]
    return {
        name: LockedFile(pinned["repo"], pinned["revision"], name, **facts)
        for name, facts in pinned["files"].items()
    }


def resolve(
    model: NameOrPath = DEFAULT_MODEL,
    mmproj: NameOrPath | None = None,
    official_mmproj: str = "BF16",
) -> ModelFiles:
    if isinstance(model, str) and model.lower() == DEMO:
        say_once(DEMO_NOTICE)
        projector = _locate(mmproj or DEMO_FOLDER / "mmproj-demo-BF16.gguf", _PROJECTOR)
        return ModelFiles(DEMO, DEMO_FOLDER / "demo-Q4_K_M.gguf", projector)
    mmproj = mmproj or (official_mmproj if official(model) else None)
    first_use = (weights := official(model)) and not cached_path(weights)
    path = _locate(model, _MODEL)
    locked = official(mmproj, _PROJECTOR) if mmproj else None
    if locked and not (first_use or cached_path(locked)):  # text must not need the network
        return ModelFiles(path.stem, path, locked)
    return ModelFiles(path.stem, path, _locate(mmproj, _PROJECTOR) if mmproj else None)


def official(source: NameOrPath, prefix: str = _MODEL) -> LockedFile | None:
    name = f"{prefix}{source.upper()}.gguf" if isinstance(source, str) else ""
    return locked_files("gguf").get(name)


def official_name(path: Path) -> str | None:
    """Third parties reuse the official names, so only the hash tells."""
    return {file.sha256: name for name, file in locked_files("gguf").items()}.get(sha256_of(path))


def checkpoint_sha256(folder: Path) -> str:
    hashes = [sha256_of(path) for path in sorted(folder.glob("*.safetensors"))]
    if not hashes:
        raise ModelError(f"{folder} is not a folder with .safetensors weights")
    return hashlib.sha256("".join(hashes).encode()).hexdigest() if hashes[1:] else hashes[0]


def _locate(source: NameOrPath, prefix: str) -> Path:
    if locked := official(source, prefix):
        return fetch(locked)
    path = Path(source).expanduser()
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on some bad names)
        names = [n[len(prefix) : -5] for n in locked_files("gguf") if n.startswith(prefix)]
        names += [DEMO] * (prefix == _MODEL)
        raise ModelError(f"{source} is neither a file nor one of: {', '.join(names)}")
    return path


def cached_path(file: LockedFile) -> Path | None:
    from huggingface_hub import constants

    # The hub cache's documented layout; the client that would say the same is slow to import.
    folder = "--".join(["models", *file.repo.split("/")])
    path = Path(constants.HF_HUB_CACHE, folder, "snapshots", file.revision, file.name)
    return path if path.is_file() else None


def fetch(file: LockedFile) -> Path:
    """The verified file in the hub cache. The network is used only when it is not there."""
    path = cached_path(file) or _download(file)
    if (digest := sha256_of(path)) != file.sha256:
        path.resolve().unlink()
        path.unlink(missing_ok=True)
        raise ModelError(
            f"{file.name} has sha256 {digest}, not the {file.sha256} in models.lock, "
            f"and was removed from the cache. {_WAYS_ON}"
        )
    return path


def _download(file: LockedFile) -> Path:
    from huggingface_hub import hf_hub_download

    say_once(LICENCE_NOTICE)
    size = f" ({file.size / 1e6:,.0f} MB)" if file.size and file.size > 1e6 else ""
    say_once(f"Downloading {file.name}{size} from {file.repo}")
    try:
        return Path(hf_hub_download(file.repo, file.name, revision=file.revision))
    except Exception as error:  # the hub's, its HTTP client's and the disk's have no common base
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(f"could not download {file.name}: {cause}\n{_WAYS_ON}") from error


def sha256_of(path: Path) -> str:
    """The file's hash, remembered until the file changes: hashing 2 GB takes seconds."""
    from huggingface_hub import constants

    status = path.stat()
    stamp: list[Any] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    note = Path(constants.HF_ASSETS_CACHE, "d1gguf", "sha256", name)
    with suppress(OSError, ValueError):
        *noted_stamp, noted = json.loads(note.read_bytes())
        if noted_stamp == stamp:
            return str(noted)
    digest = file_sha256(path)
    with suppress(OSError):  # with a read-only cache, it is hashed every time
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps([*stamp, digest]))
    return digest
