"""report.md and the self-contained report.html."""

import base64
from pathlib import Path

import jinja2

from ..display.blocks import markdown
from ..files import stored
from .sections import Report, details, summary

_TEMPLATE = Path(__file__).with_name("report.html.jinja")


def write_report(report: Report, folder: Path) -> None:
    blocks = summary(report) + details(report)
    stored.write_whole(folder / "report.md", markdown(blocks))
    page = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True).render(
        blocks=[(type(block).__name__, block) for block in blocks],
        base64=lambda data: base64.b64encode(data).decode(),
    )
    stored.write_whole(folder / "report.html", page)
