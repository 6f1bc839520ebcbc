"""A run's progress on disk, from which it resumes after any kind of stop.

OUT.job.json says what the run was asked, and OUT.partial is the record of its answers.
OUT itself appears only when it is complete.
"""

import json
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest
from ..files import stored
from ..files.record import Record
from ..files.text import read_document


def files_of(output: Path) -> list[Path]:
    """Every file that a run writes: the output, the record, the manifest and the lock."""
    endings = ("", ".partial", ".job.json", ".partial.lock")
    return [output.with_name(output.name + ending) for ending in endings]


class Journal:
    def __init__(self, output: Path) -> None:
        self.output, partial, self._manifest, _ = files_of(output)
        self.record = Record(partial)
        self._job: dict[str, Any] = {}

    def open(self, resume: bool, overwrite: bool) -> None:
        """Read the run that is to be resumed, or refuse to start over another."""
        if resume and self._manifest.exists():
            self._job = read_document(self._manifest)
            stored.check_stamp(self._job, "batch", self._manifest)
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

    def check(self, identity: dict[str, Any]) -> None:
        recorded = self._job.get("identity", {})
        for what, value in identity.items() if self._job else ():
            if recorded.get(what) != value and not (what == "input" and recorded.get(what) is None):
                raise InvalidRequest(f"cannot resume: the {what} changed since the run began")

    def begin(self, identity: dict[str, Any]) -> None:
        if not self._job:
            self.record.remove()
            self._job = {"replaces": self._output_stamp()}
        self._save(**stored.stamp("batch"), identity=identity)
        self.record.path.touch()

    def accept_any_input(self) -> None:
        """Answers are found by content, so they serve whatever the input has become."""
        self._save(identity={**self._job["identity"], "input": None})

    def about_to_finish(self, summary: dict[str, int]) -> None:
        """Call it just before the output appears, so that a stop at any point can be resumed."""
        if "summary" not in self._job and self._output_stamp() != self._job["replaces"]:
            stored.refuse_existing(self.output)  # it appeared or changed during the run
        self._save(summary=summary)

    def forget_if_empty(self) -> None:
        """A run that failed before its first row should not stand in the way of the next."""
        if self.record.path.exists() and not self.record.path.stat().st_size:
            self.record.remove()
            self._manifest.unlink()

    def _output_stamp(self) -> int | None:
        return self.output.stat().st_mtime_ns if self.output.exists() else None

    def _save(self, **changes: Any) -> None:
        self._job = {**stored.stamp("batch"), **self._job, **changes}
        stored.write_whole(self._manifest, json.dumps(self._job, indent=2) + "\n")
