#!/usr/bin/env bash
# Make .venv with everything that development needs, and build llama-server into a cache.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 scripts/install.py --editable --extras dev "$@"
command -v cmake >/dev/null || .venv/bin/pip install --quiet cmake
PATH="$PWD/.venv/bin:$PATH" python -m scripts.llama_source
