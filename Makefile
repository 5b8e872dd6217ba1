# Every target sets up what it needs, in .venv. Choose another Python with `make PYTHON=python3.13 ...`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

.PHONY: demo test full deep lint bench

demo: $(VENV)/.plain  ## watch one worker take over another's job
	@$(BIN)/python docs/examples/demo.py

test: $(VENV)/.dev  ## the seeded suites: under five minutes
	$(PYTEST) -m "not slow and not deep"

full: $(VENV)/.dev  ## what is too slow for `make test`: planted bugs, packaging, web servers, large drains
	$(PYTEST) -m slow

deep: $(VENV)/.dev  ## the long run, with fresh random seeds
	$(PYTEST) -m "not slow" --deep --timeout 7200

lint: $(VENV)/.dev  ## style, types and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest -q tests/test_imports.py

bench: $(VENV)/.bench  ## measure against the peers; run it on an idle machine
	$(BIN)/python -m tests.bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[$*]"
	@touch $@ $(VENV)/.plain
