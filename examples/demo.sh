#!/bin/sh
# An offline tour in a scratch copy of this project: a turn, a flow, an approval and its record.
set -eu
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export FLUX_HOME="$scratch/home"
mkdir "$scratch/flux"
cd "$project"
cp -R .gitignore README.md pyproject.toml docs examples src tests "$scratch/flux"
cd "$scratch/flux"

step() {
  printf '\n$ %s\n' "$*"
  "$@" </dev/null
}

step flux run -m mock "inspect this repository and explain its test posture"
step flux flow run examples/line-counts.flux --arg folder=src/flux/envelope
step flux run -m mock 'write "hello" to notes.txt' || test $? -eq 4
step flux resume last --approve
step cat notes.txt
step flux show last
