"""How far to trust a model on your own cases: parity with PyTorch, accuracy and calibration."""

from ..errors import require_extra

require_extra("report", "scipy", "matplotlib", "jinja2", "gguf")

from .compare import run_parity  # noqa: E402
from .evaluation import run_eval  # noqa: E402
from .fitting import run_calibration  # noqa: E402

__all__ = ["run_calibration", "run_eval", "run_parity"]
