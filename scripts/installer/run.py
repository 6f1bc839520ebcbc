"""The installer's flags, and its steps in order."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from d1gguf.machine import platforms

from . import tools, wheel
from .environment import Environment
from .steps import StepFailed, Steps

CLONE = Path(__file__).resolve().parents[2]
# Versions stay the same when the backend or the clone changes.
_REPLACE = "install", "--force-reinstall", "--no-deps"


def main() -> int:
    flags = _parse_flags()
    venv = Environment(flags.venv.absolute())
    earlier = {} if flags.clear else venv.earlier_choices()
    named = flags.backend or earlier.get("backend")
    editable = flags.editable or earlier.get("editable")
    machine = platforms.detect(flags.root)
    backend = named or machine.backend
    print(f"{machine.name}: installing into {venv.folder} with the {backend} backend.", flush=True)
    if problems := list(tools.problems(machine, backend, bool(named))):
        print(*(f"error: {problem}" for problem in problems), sep="\n", file=sys.stderr)
        return 2
    steps = Steps(flags.dry_run)
    try:
        if flags.clear or not platforms.output_of(venv.python, "-m", "pip", "--version"):
            clear = ["--clear"] * flags.clear
            steps.run("Making the environment", [sys.executable, "-m", "venv", *clear, venv.folder])
        extras = f"[{','.join(flags.extras)}]" if flags.extras else ""
        llama_wheel = partial(_llama_wheel, steps, venv, machine, backend)
        (_install_editable if editable else _install)(steps, venv, llama_wheel, extras)
        if not flags.dry_run:
            venv.keep_choices(backend=named, editable=editable)
    except (StepFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    device = "cpu" if backend == "cpu" else "gpu"
    doctor = ["d1gguf", "doctor", "--model", "demo", "--device", device]
    print("+" if flags.dry_run else "Checking it:", *doctor, flush=True)
    # -I, so that it checks what was installed and not the clone.
    return 0 if flags.dry_run else subprocess.call([str(venv.python), "-I", "-m", *doctor])


def _install(steps: Steps, venv: Environment, llama_wheel: Callable[[], Path], extras: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as beside:
        # Our kernels compile on one core, which is idle while llama.cpp is fetched and configured.
        build = venv.pip("wheel", "--no-deps", CLONE, "--wheel-dir", scratch)
        building = beside.submit(steps.run, "Building d1gguf", build, quiet=True)
        llama = llama_wheel()
        building.result()
        own = _wheel_in(Path(scratch))
        steps.run("Installing llama.cpp and d1gguf", venv.pip(*_REPLACE, llama, own))
        steps.run("Installing what they need", venv.pip("install", f"{own}{extras}"))


def _install_editable(
    steps: Steps, venv: Environment, llama_wheel: Callable[[], Path], extras: str
) -> None:
    steps.run("Installing llama.cpp", venv.pip(*_REPLACE, llama_wheel()))
    steps.run("Installing d1gguf", venv.pip("install", "--editable", f"{CLONE}{extras}"))


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "install.py",
        description="Install d1gguf into .venv, with llama.cpp built for this machine.",
    )
    add = parser.add_argument
    add("--backend", choices=platforms.BACKENDS, help="default: as before, or the GPU found")
    add("--extras", type=_extras, action="extend", default=[], help="such as server,tables or all")
    add("--venv", type=_venv, default=CLONE / ".venv", help="another folder for the environment")
    add("--clear", action="store_true", help="empty the environment first")
    add("--editable", action="store_true", help="run the code in this clone, for development")
    add("--dry-run", action="store_true", help="check the tools, and print the commands")
    add("--root", type=Path, default=Path("/"), help="read the board's system files from here")
    return parser.parse_args()


def _venv(given: str) -> Path:
    """--clear would empty any folder."""
    if any((folder := Path(given)).glob("*")) and not (folder / "pyvenv.cfg").exists():
        raise argparse.ArgumentTypeError(f"{given} holds other files than a virtual environment")
    return folder


def _extras(given: str) -> list[str]:
    """pip only warns of a name that it does not know."""
    project = (CLONE / "pyproject.toml").read_text("utf-8")
    table = project.partition("[project.optional-dependencies]")[2].partition("\n\n")[0]
    known, names = re.findall(r"(?m)^(\w+) =", table), re.findall(r"[^,\s]+", given.lower())
    if unknown := set(names) - set(known):
        raise argparse.ArgumentTypeError(f"no extra {min(unknown)!r}, only: {', '.join(known)}")
    return names


def _llama_wheel(
    steps: Steps, venv: Environment, machine: platforms.Platform, backend: str
) -> Path:
    settings = wheel.environment(machine, backend)
    folder = wheel.folder(backend, settings)
    if (found := _wheel_in(folder)).exists():
        print(f"llama.cpp is already compiled for this machine and backend, in {folder}")
        return found
    # pip's own cache does not tell backends apart.
    build = venv.pip("wheel", "--verbose", "--no-deps", "--no-cache-dir")
    build += ["--no-binary", "llama-cpp-python", platforms.LLAMA_PIN, "--wheel-dir"]
    title = "Compiling llama.cpp, which takes minutes"
    if steps.dry_run:
        steps.run(title, [*build, folder], settings)
        return _wheel_in(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as draft:  # only a whole wheel may be found
        steps.run(title, [*build, draft], settings)
        built = _wheel_in(Path(draft))
        return built.replace(folder / built.name)


def _wheel_in(folder: Path) -> Path:
    """In a dry run, only a pattern for it."""
    return next(folder.glob("*.whl"), folder / "*.whl")
