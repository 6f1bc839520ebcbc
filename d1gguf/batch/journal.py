"""A run's progress on disk, from which it resumes after any kind of stop.

OUT.job.json says what the run was asked, and OUT.partial is the record of its answers. OUT itself
appears only when it is complete. The answers then move into OUT.job.json, for --update, as a JSON
list with one line for each, so that it can be read a line at a time.
"""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest, naming
from ..files import stored
from ..files.record import Line, Record, unsealed_line
from ..files.text import parse_json, read_document

_ANSWERS = b', "answers": [\n'


def files_of(output: Path) -> list[Path]:
    """Every file that a run writes: the output, the record, the manifest and the lock."""
    endings = ("", ".partial", ".job.json", ".partial.lock")
    return [output.with_name(output.name + ending) for ending in endings]


class Journal:
    def __init__(self, output: Path) -> None:
        self.output, partial, self._manifest, _ = files_of(output)
        self.record = Record(partial)
        self._job: dict[str, Any] = {}

    def open(self, goes_on: bool, overwrite: bool) -> None:
        """Read the run that is to be resumed or updated, or refuse to start over another."""
        if goes_on and self._manifest.exists():
            with self._manifest.open("rb") as stream, naming(self._manifest):
                first = stream.readline()
                job = parse_json(first + b"]}") if first.endswith(_ANSWERS) else None
            self._job = job or read_document(self._manifest)
            stored.check_stamp(self._job, "batch", self._manifest)
            self._job.pop("answers", None)
        elif not overwrite:
            if self.record.path.exists():
                advice = "pass --resume to finish it, or --overwrite to start again"
                raise InvalidRequest(f"{self.record.path} holds an unfinished run; {advice}")
            stored.refuse_existing(self.output)

    @property
    def version(self) -> int | None:
        return self._job.get("version")

    @property
    def summary(self) -> dict[str, int] | None:
        """The counts of a run that is complete."""
        complete = self.output.exists() and not self.record.path.exists()
        return self._job.get("summary") if complete else None

    def changed(self, identity: dict[str, Any]) -> str | None:
        """The first thing that differs from the run on disk, if there is one."""
        recorded = self._job.get("identity", {})
        differing = (what for what, value in identity.items() if recorded.get(what) != value)
        waived = ["input"] if recorded.get("input") is None else []
        return next((what for what in differing if self._job and what not in waived), None)

    def reopen(self, overwrite: bool) -> None:
        """Make a finished run an unfinished one, unless a person has worked in its output."""
        written = "summary" in self._job and self._output_stamp() not in (
            None,
            self._job.get("replaces"),
        )
        if written and not overwrite and self._job.get("sha256") != stored.file_sha256(self.output):
            cause = "is from an older release" if self.version == 1 else "has been edited"
            raise InvalidRequest(
                f"{self.output} {cause}; keep a copy if you need one, and add --overwrite"
            )
        if self._job.pop("summary", None) or overwrite:
            self._job["replaces"] = self._output_stamp()

    def kept_answers(self) -> Iterator[tuple[str, Line]]:
        if self._job:
            with self._manifest.open("rb") as stream:
                yield from filter(None, (unsealed_line(line.removeprefix(b",")) for line in stream))

    @contextmanager
    def running(self, identity: dict[str, Any]) -> Iterator[None]:
        """A run that fails before its first row leaves things as it found them."""
        if not self._job:
            self.record.remove()
        self._job.setdefault("replaces", self._output_stamp())
        with tempfile.TemporaryDirectory(dir=self.output.parent, prefix=".") as scratch:
            earlier = self._manifest.exists() and shutil.copy(self._manifest, scratch)
            self.record.path.touch()
            self._save(**stored.stamp("batch"), identity=identity)
            try:
                yield
            finally:
                if self.record.path.exists() and not self.record.path.stat().st_size:
                    self.record.remove()
                    self._manifest.unlink()
                    if earlier:
                        Path(earlier).replace(self._manifest)

    def accept_any_input(self) -> None:
        """Answers are found by content, so they serve whatever the input has become."""
        self._save(identity={**self._job["identity"], "input": None})

    def about_to_finish(
        self, summary: dict[str, int], draft: Path, answers: Iterable[bytes]
    ) -> None:
        """Call it just before the output appears, so that a stop at any point can be resumed."""
        if "summary" not in self._job and self._output_stamp() != self._job["replaces"]:
            stored.refuse_existing(self.output)  # it appeared or changed during the run
        self._job |= {"summary": summary, "sha256": stored.file_sha256(draft)}
        with stored.replacing(self._manifest) as manifest, manifest.open("wb") as stream:
            stream.write(json.dumps(self._job).encode()[:-1] + _ANSWERS)
            stream.writelines(b"," * (index > 0) + line for index, line in enumerate(answers))
            stream.write(b"]}\n")

    def _output_stamp(self) -> int | None:
        return self.output.stat().st_mtime_ns if self.output.exists() else None

    def _save(self, **changes: Any) -> None:
        self._job = {**stored.stamp("batch"), **self._job, **changes}
        stored.write_whole(self._manifest, json.dumps(self._job, indent=2) + "\n")
