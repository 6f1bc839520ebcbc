#!/usr/bin/env bash
# Install d1gguf on a Jetson, into .venv, with llama.cpp built for its GPU.
# Usage: scripts/install-jetson.sh [--dry-run] [--root FOLDER]
#   --dry-run  prints the commands and runs none
#   --root     reads system files from FOLDER instead of /
set -euo pipefail

dry_run=false root=/
while (($#)); do
  case $1 in
    --dry-run) dry_run=true ;;
    --root) root=$(realpath "${2:?--root needs a folder}") && shift ;;
    *) echo "usage: $0 [--dry-run] [--root FOLDER]" >&2 && exit 2 ;;
  esac
  shift
done
cd "$(dirname "$0")/.."

{ read -r board && read -r build_llama_cpp; } < <(python3 -m d1gguf.machine.platforms "$root")
if [[ $board != Jetson* ]]; then
  echo "error: this is not a Jetson that d1gguf knows ($board); see docs/install/" >&2
  exit 1
fi
if [[ ! -e $root/usr/local/cuda/bin/nvcc ]]; then
  echo "error: the CUDA compiler is missing; run: sudo apt-get install nvidia-jetpack" >&2
  exit 1
fi

step() {
  echo "+ $1"
  $dry_run || eval "$1"
}

echo "$board. Compiling llama.cpp for CUDA is slow on this board."
step "python3 -m venv .venv"
step ". .venv/bin/activate"
step "pip install --upgrade pip"
# Each CUDA compiler process can take gigabytes, which the GPU and the system share here.
step "CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-3} $build_llama_cpp"
step "pip install '.[server]'"
step "d1gguf doctor --model demo --device gpu"
