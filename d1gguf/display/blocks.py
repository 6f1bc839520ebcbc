"""Findings as headings, paragraphs, tables and pictures, for a terminal, Markdown or HTML."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)|(?<=\w):(?=//)")
_FIGURE = re.compile(r"[-+<\d][-+\d.,%e\[\] ]*(MB|ms)?")


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold figures, and so are set flush right."""
        columns = range(len(self.header))
        return [all(_FIGURE.fullmatch(str(row[i])) for row in self.rows) for i in columns]


@dataclass(frozen=True)
class Verbatim:
    text: str


@dataclass(frozen=True)
class Figure:
    caption: str
    data: bytes
    format: str = "png"
    file: str | None = None
    """Where it lies beside a Markdown document, which otherwise leaves it out."""


Block = str | Heading | Table | Verbatim | Figure


def printable(text: object) -> str:
    """Text that cannot steer a terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", str(text))


def show(blocks: Iterable[Block], stderr: bool = False) -> None:
    from rich import box, console, table

    screen = console.Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    screen.on_broken_pipe = _raise_broken_pipe  # type: ignore[method-assign]
    if not screen.is_terminal:
        screen.width = 200  # a pipe or a log has no edge to fold at
    for block in blocks:
        if isinstance(block, Heading):
            screen.print("\n" + printable(block.text), style="bold")
        elif isinstance(block, Table):
            grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(block.header))
            for name, numeric in zip(block.header, block.numeric, strict=True):
                side: Any = "right" if numeric else "left"
                grid.add_column(printable(name), justify=side, overflow="fold")
            for row in block.rows:
                grid.add_row(*map(printable, row))
            screen.print(grid)
        elif not isinstance(block, Figure):
            screen.print(printable(getattr(block, "text", block)), soft_wrap=True)


def _raise_broken_pipe() -> None:
    """Rich would exit with 1."""
    raise BrokenPipeError


def markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(_escaped(block))
        elif isinstance(block, Heading):
            parts.append(f"{'#' * block.level} {_escaped(block.text)}")
        elif isinstance(block, Table):
            rule = ["--:" if numeric else "---" for numeric in block.numeric]
            rows = [map(_escaped, block.header), rule, *(map(_escaped, r) for r in block.rows)]
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        elif isinstance(block, Figure) and block.file:
            parts.append(f"![{_escaped(block.caption)}]({block.file})")
        elif isinstance(block, Verbatim):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            parts.append(f"{fence}text\n{printable(block.text)}\n{fence}")
    return "\n\n".join(parts) + "\n"


def _escaped(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text).replace("\n", " "))
