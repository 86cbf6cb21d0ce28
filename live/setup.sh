#!/bin/sh
# Put llama-server and a small model in .live/. Each part is made once, and counts only when whole.
set -eu
cd "$(dirname "$0")/.."

model=HuggingFaceTB/SmolLM2-135M-Instruct

if [ ! -e .live/llama/ready ]; then
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is not on PATH. It installs llama-server from conda-forge;" \
      "install it (for example, 'brew install micromamba'), and run this again." >&2
    exit 1
  fi
  echo "Installing llama-server in .live/llama"
  rm -rf .live/llama
  micromamba create --yes --quiet --prefix "$PWD/.live/llama" \
    --override-channels --channel conda-forge 'llama.cpp=*=cpu*'
  touch .live/llama/ready
fi

if [ ! -e .live/model.gguf ]; then
  echo "Converting $model to .live/model.gguf"
  "${PYTHON:-python3}" -m venv .live/converter
  .live/converter/bin/pip install --quiet --disable-pip-version-check \
    gguf huggingface_hub ml_dtypes safetensors
  .live/converter/bin/python live/convert.py "$model" .live/model.partial
  mv .live/model.partial .live/model.gguf
  rm -rf .live/converter
fi
