"""The smallest GGUF file that keeps a model's decisions on your own cases."""

from .run import run_quantize

__all__ = ["run_quantize"]
