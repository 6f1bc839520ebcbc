"""How far to trust a model on your own cases: parity with PyTorch, accuracy and calibration."""

from ..errors import require_extra

require_extra("report", "scipy", "matplotlib", "jinja2", "gguf", "threadpoolctl")

from .cases import read_cases  # noqa: E402
from .compare import run_parity  # noqa: E402
from .labelled.calibrating import run_calibration  # noqa: E402
from .labelled.evaluation import run_eval  # noqa: E402
from .labelled.fitting import run_fit  # noqa: E402

__all__ = ["read_cases", "run_calibration", "run_eval", "run_fit", "run_parity"]
