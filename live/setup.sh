#!/bin/sh
# Put llama-server, two small models and Flux's wheel in .live/.
# The wheel is built each time. The rest is made once, and counts only when whole.
set -eu
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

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

convert() {
  [ ! -e "$2" ] || return 0
  echo "Converting $1 to $2"
  "$python" -m venv .live/converter
  .live/converter/bin/pip install gguf huggingface_hub ml_dtypes safetensors
  .live/converter/bin/python live/convert.py "$1" "$2.partial"
  mv "$2.partial" "$2"
}
convert HuggingFaceTB/SmolLM2-135M-Instruct .live/model.gguf
convert HuggingFaceTB/SmolLM2-1.7B-Instruct .live/SmolLM2-1.7B-Instruct.gguf
rm -rf .live/converter

echo "Installing Flux's wheel in .live/wheel"
"$python" -m venv --clear .live/wheel
.live/wheel/bin/pip wheel --no-deps --wheel-dir .live/wheel/dist .
.live/wheel/bin/pip install .live/wheel/dist/*.whl
