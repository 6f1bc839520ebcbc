"""The result of one check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "info", "failed"]
    detail: str

    def __str__(self) -> str:
        return f"{self.status:<7}{self.check}: {self.detail}"
