"""The manual's `sh` and `python` examples run, in order, on the demo. `console` ones do not."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from .helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page, language):
    return "\n".join(
        re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    )


@pytest.mark.parametrize(
    ("page", "language"),
    [
        (page, language)
        for page in PAGES
        for language in ("sh", "python")
        if examples(page, language)
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_examples_run(page, language, tmp_path):
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    runner = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
    result = subprocess.run(
        [*runner, "-c", examples(page, language)],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "D1GGUF_MODEL": "demo"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []


def test_the_wheel_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    for name in (
        "models/models.lock",
        "py.typed",
        "server/playground/index.html",
        "parity/builtin.jsonl",
    ):
        assert (tmp_path / "d1gguf" / name).is_file()
    command = [sys.executable, "-m", "d1gguf", "pull", "-m", "demo"]
    assert str(tmp_path) in subprocess.check_output(command, cwd=tmp_path, text=True)
    command[3:4] = ["ask", ROOT / "docs/examples/request.json"]
    nowhere = {**os.environ, "XDG_CACHE_HOME": os.devnull}
    result = subprocess.run(command, cwd=tmp_path, env=nowhere, capture_output=True, text=True)
    assert "team  ->  billing" in result.stdout and "Compiling" not in result.stderr


def test_the_python_examples_pass_strict_type_checks(tmp_path):
    for number, page in enumerate(PAGES):
        (tmp_path / f"page{number}.py").write_text(examples(page, "python"), "utf-8")
    (tmp_path / "precise.py").write_text(
        "from d1gguf import Reply\n"
        "def wrong(reply: Reply) -> int:\n"
        "    return reply['answers']['q']['choice']\n"
    )
    command = [sys.executable, "-m", "mypy", *tmp_path.glob("*.py")]  # pyproject.toml is strict
    [error, _] = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True
    ).stdout.splitlines()
    assert "precise.py:3" in error and 'got "str"' in error


def test_links_to_sections_find_their_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [
        (page.parent / target if target else page, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if link[1] not in anchors(link[0])] == []
