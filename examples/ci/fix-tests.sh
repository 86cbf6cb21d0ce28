#!/bin/sh
# A CI step that has the agent fix failing tests, and fails unless they pass in the end.
# Run it at the top of a Python project, with a provider's key: sh fix-tests.sh > events.jsonl
set -eu

# The job has a Flux home of its own, whose rules keep the agent from changing the tests.
FLUX_HOME=$(mktemp -d)
export FLUX_HOME
cat > "$FLUX_HOME/config.toml" <<'TOML'
[permissions]
deny = ["write(tests/**)", "write(**/conftest.py)", "write(pyproject.toml)", "write(pytest.ini)"]
TOML

flux run -m "${MODEL:-sonnet}" --yes --jsonl --check "${CHECK:-pytest -q}" \
  "The tests fail. Find the cause and fix it." </dev/null
