PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n 2 --dist worksteal
export PATH := $(PATH):$(CURDIR)/$(BIN)

.PHONY: demo test quick corpus lint bench setup

demo: .venv/installed
	@$(BIN)/python -m scripts.demo

test: setup
	$(PYTEST) -m "sample or not corpus" --durations=15

quick: setup
	$(PYTEST) -m "not corpus and not slow"

corpus: setup
	$(PYTEST) -m corpus -v --timeout 3600

.PHONY: differential
differential: setup
	$(BIN)/python -m tests.differential
	$(BIN)/python -m tests.differential.neighbours
	$(BIN)/python -m tests.oracle

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	$(BIN)/python -m scripts.bench

setup: .venv/installed
	scripts/system-packages.sh
	@command -v micromamba >/dev/null || \
	  { $(BIN)/uv pip install -q --python $(BIN)/python 'py-rattler>=0.30,<1' && \
	    $(BIN)/python -m scripts.micromamba; }

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv pip install -q --python $(BIN)/python -e '.[dev]'
	touch $@
