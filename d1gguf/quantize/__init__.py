"""The smallest GGUF file that keeps a model's decisions on your own cases."""

from ..errors import require_extra

require_extra("report", "scipy", "matplotlib", "jinja2", "gguf", "threadpoolctl")

from .run import run_quantize  # noqa: E402

__all__ = ["run_quantize"]
