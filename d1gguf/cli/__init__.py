"""The `d1gguf` command. Each command imports what it needs when it runs, so start-up is quick."""

import atexit
import gc
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from .. import __version__
from ..display.blocks import printable
from ..errors import D1Error
from . import (
    ask,
    batch,
    bench,
    calibrate,
    doctor,
    evaluate,
    fit,
    mcp,
    parity,
    pull,
    quantize,
    serve,
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(ask.ask)
app.command(cls=batch.BatchCommand)(batch.batch)
app.command()(serve.serve)
app.command()(mcp.mcp)
app.command()(parity.parity)
app.command()(quantize.quantize)
app.command("eval")(evaluate.evaluate)
app.command()(fit.fit)
app.command()(calibrate.calibrate)
app.command()(bench.bench)
app.command()(doctor.doctor)
app.command()(pull.pull)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"d1gguf {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Ask Liquid AI's d1 decision model typed questions about text, JSON and pictures."""


def main() -> None:
    atexit.register(gc.freeze)  # spares the interpreter's last walk over every imported module
    if not (sys.stdin and sys.stdout):  # closed, as by `>&-`
        null = Path(os.devnull)
        sys.stdin, sys.stdout = sys.stdin or null.open(), sys.stdout or null.open("w")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="d1gguf")
    except (D1Error, OSError) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
