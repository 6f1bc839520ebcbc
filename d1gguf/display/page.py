"""Blocks as one self-contained HTML page."""

import base64
from collections.abc import Sequence
from pathlib import Path

from .blocks import Block

_TEMPLATE = Path(__file__).with_name("page.html.jinja")


def html_page(blocks: Sequence[Block]) -> str:
    """The first block is the page's heading."""
    import jinja2

    page: str = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True).render(
        blocks=[(type(block).__name__, block) for block in blocks],
        base64=lambda data: base64.b64encode(data).decode(),
    )
    return page
