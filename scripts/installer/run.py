"""The installer's flags, and its steps in order."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from d1gguf.machine import platforms

from . import tools, wheel
from .steps import StepFailed, Steps

CLONE = Path(__file__).resolve().parents[2]
VENV = CLONE / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PIP: list[str | Path] = [PYTHON, "-m", "pip", "--disable-pip-version-check"]


def main() -> int:
    flags = _parse_flags()
    machine = platforms.detect(flags.root)
    backend = flags.backend or machine.backend
    print(f"{machine.name}: installing into {VENV} with the {backend} backend.", flush=True)
    if problems := list(tools.problems(machine, backend, bool(flags.backend))):
        print(*(f"error: {problem}" for problem in problems), sep="\n", file=sys.stderr)
        return 2
    try:
        _install(Steps(flags.dry_run), machine, backend, flags)
    except (StepFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    # -I, so that it checks what was installed and not the clone.
    doctor = [str(PYTHON), "-I", "-m", "d1gguf", "doctor", "--model", "demo", "--device"]
    doctor.append("cpu" if backend == "cpu" else "gpu")
    print("+" if flags.dry_run else "Checking it:", *doctor[3:], flush=True)
    return 0 if flags.dry_run else subprocess.run(doctor, check=False).returncode


def _install(
    steps: Steps, machine: platforms.Platform, backend: str, flags: argparse.Namespace
) -> None:
    if flags.clear or not platforms.output_of(PYTHON, "-m", "pip", "--version"):
        clear = ["--clear"] * flags.clear
        steps.run("Making the environment", [sys.executable, "-m", "venv", *clear, VENV])
    extras = f"[{flags.extras}]" if flags.extras else ""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as beside:
        # Our kernels compile on one core, which is idle while llama.cpp is fetched and configured.
        build = [*PIP, "wheel", "--no-deps", CLONE, "--wheel-dir", scratch]
        own = (
            None
            if flags.editable
            else beside.submit(steps.run, "Building d1gguf", build, quiet=True)
        )
        wheels, package = (
            [_llama_wheel(steps, machine, backend)],
            ["--editable", f"{CLONE}{extras}"],
        )
        if own:
            own.result()
            wheels.append(_wheel_in(Path(scratch)))
            package = [f"{wheels[-1]}{extras}"]
        # Their versions stay the same when the backend or the clone changes.
        steps.run(
            "Installing what was built",
            [*PIP, "install", "--force-reinstall", "--no-deps", *wheels],
        )
        steps.run("Installing d1gguf's other needs", [*PIP, "install", *package])


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "install.py",
        description="Install d1gguf into .venv, with llama.cpp built for this machine.",
    )
    add = parser.add_argument
    add("--backend", choices=platforms.BACKENDS, help="default: cuda or metal if found, else cpu")
    add("--extras", type=_extras, default="", help="such as server,tables or all")
    add("--clear", action="store_true", help="empty .venv first")
    add("--editable", action="store_true", help="run the code in this clone, for development")
    add("--dry-run", action="store_true", help="check the tools, and print the commands")
    add("--root", type=Path, default=Path("/"), help="read the board's system files from here")
    return parser.parse_args()


def _extras(given: str) -> str:
    """pip only warns of a name that it does not know."""
    project = (CLONE / "pyproject.toml").read_text("utf-8")
    table = project.partition("[project.optional-dependencies]")[2].partition("\n\n")[0]
    known, names = re.findall(r"(?m)^(\w+) =", table), re.findall(r"[^,\s]+", given.lower())
    if unknown := set(names) - set(known):
        raise argparse.ArgumentTypeError(f"no extra {min(unknown)!r}, only: {', '.join(known)}")
    return ",".join(names)


def _llama_wheel(steps: Steps, machine: platforms.Platform, backend: str) -> Path:
    settings = wheel.environment(machine, backend)
    folder = wheel.folder(backend, settings)
    if (found := _wheel_in(folder)).exists():
        print(f"llama.cpp is already compiled for this machine and backend, in {folder}")
        return found
    # pip's own cache does not tell backends apart.
    build = [*PIP, "wheel", "--verbose", "--no-deps", "--no-cache-dir"]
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
