#!/usr/bin/env bash
# Make .venv with everything that development needs, and build llama-server into a cache.
set -euo pipefail
cd "$(dirname "$0")/.."

[[ -d .venv ]] || python3 -m venv .venv
.venv/bin/pip install --quiet --editable ".[dev]"
command -v cmake >/dev/null || .venv/bin/pip install --quiet cmake
PATH="$PWD/.venv/bin:$PATH" python -m scripts.llama_source
