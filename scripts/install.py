"""Install d1gguf into .venv, with llama.cpp compiled for this machine's GPU or processor."""

import sys
from pathlib import Path

# This file must parse on any Python 3, to say so.
if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("error: d1gguf needs Python 3.10 or later; this is " + sys.version.split()[0])
sys.path[0] = str(Path(__file__).resolve().parents[1])

from scripts.installer.run import main  # noqa: E402

sys.exit(main())
