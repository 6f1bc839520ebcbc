from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import require_extra
from .options import ModelOptions, with_options


@with_options()
def mcp(
    options: ModelOptions,
    questions: Annotated[
        Path | None, Option("--questions", "-q", help="Add a tool that asks these questions.")
    ] = None,
    allow_folder: Annotated[
        list[str] | None,
        Option(metavar="DIR", help="A folder whose pictures may be named by path. Repeatable."),
    ] = None,
) -> None:
    """Offer the model to an assistant, as Model Context Protocol tools over stdio."""
    require_extra("mcp", "mcp")
    from ..files.requests import read_questions
    from ..mcp.run import run
    from ..mcp.tools import Tools

    run(Tools(options.load, read_questions(questions) if questions else None, allow_folder or []))
