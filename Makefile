PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin

.PHONY: demo test test-limits test-llama test-providers lint docs wheel editor bench

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

demo: .venv/ready
	PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

# The suite starts hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile Flux anew.
test: .venv/ready
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 3 --dist worksteal

test-limits: .venv/ready
	$(BIN)/pytest -q -n 2 tests/limits.py

test-llama: .venv/ready
	PYTHON=$(BIN)/python live/setup.sh
	$(BIN)/pytest -v live/test_llama.py live/test_wheel.py

test-providers: .venv/ready
	$(BIN)/pytest -v -rsP live/test_providers.py

.venv/oidc/ready:
	$(PYTHON) -m venv .venv/oidc
	.venv/oidc/bin/pip install --quiet --disable-pip-version-check oidc-provider-mock 'authlib<1.7'
	touch $@

.PHONY: embedder
embedder: .venv/ready
	$(BIN)/python -c 'import flux; flux.OnnxEmbedder().load()'

.venv/temporal/ready: | .venv/ready
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/temporal" --channel conda-forge temporalio-cli
	touch $@

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/ready
	$(BIN)/python tools/reference.py

editor:
	cd tools/editor && npm install --silent --no-package-lock --no-audit --no-fund && node build.js

wheel: .venv/ready
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

.venv-bench/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

MINUTES ?= 10
.PHONY: soak
soak: .venv/ready
	$(BIN)/python -m benchmarks.soak $(MINUTES)

bench: .venv/ready .venv-bench/ready
	$(BIN)/python -m benchmarks --peers .venv-bench/bin/python $(ONLY)

.PHONY: fuzz
SECONDS = 45

.venv-fuzz/ready: pyproject.toml
	$(PYTHON) -m venv .venv-fuzz
	.venv-fuzz/bin/pip install --quiet --disable-pip-version-check --editable '.[a2a,exchange]' atheris schemathesis
	touch $@

fuzz: .venv-fuzz/ready
	.venv-fuzz/bin/python -m fuzz $(SECONDS) $(ONLY)

.PHONY: public
public: .venv/ready
	$(BIN)/python tools/public.py
