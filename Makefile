# Every target sets up what it needs, in .venv. Choose another Python with `make PYTHON=python3.13 ...`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := -m pip install --quiet --disable-pip-version-check
# Three workers keep two cores busy, since many tests spend their time waiting.
PYTEST := -m pytest -n 3 --dist worksteal $(ARGS)
CONDA := micromamba create --quiet --yes --override-channels --channel conda-forge
QUICK := -m "not slow and not deep"
# Where `make compat` keeps its environments. Under root, PostgreSQL runs as nobody, who must be able to read there.
COMPAT ?= .venv-compat
OLDEST := $(abspath $(COMPAT))/oldest
NEWEST := $(abspath $(COMPAT))/newest
OLDEST_DJANGO := $(abspath $(COMPAT))/oldest-django
# The tests start hundreds of Pythons, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-web test full deep mutants compat compat-oldest compat-newest compat-django lint bench bench-web

demo: $(VENV)/.plain  ## watch one worker take over another's job
	@$(BIN)/python docs/examples/demo.py

demo-web: $(VENV)/.web  ## open the dashboard on a sample store, with a real worker
	@$(BIN)/python docs/examples/dashboard_demo.py

test: $(VENV)/.dev  ## the seeded suites: under five minutes
	$(BIN)/python $(PYTEST) $(QUICK)

full: $(VENV)/.mutants  ## what is too slow for `make test`: planted bugs, packaging, web servers, large drains
	$(BIN)/python $(PYTEST) -m slow

deep: $(VENV)/.dev  ## the long run, with fresh random seeds
	$(BIN)/python $(PYTEST) -m "not slow" --deep --timeout 7200

mutants: $(VENV)/.mutants  ## see which small changes to the rules and the worker core the checks notice
	$(BIN)/python -m fuzz.mutants $(ARGS)

compat: compat-oldest compat-newest compat-django  ## the seeded suites on the lowest declared dependencies, and on the newest of all

# No dependency can affect the model check or the proofs. The PATH decides which PostgreSQL the tests start.
compat-oldest compat-newest: compat-%: $(abspath $(COMPAT))/%/.ready
	PATH="$(<D)/bin:$(<D)/postgres/bin:$$PATH" $(<D)/bin/python $(PYTEST) $(QUICK) --small --ignore tests/proof

# Django 6 needs a newer Python than the rest. If no test is left to run, pytest fails.
compat-django: $(OLDEST_DJANGO)/.ready $(NEWEST)/.ready
	$(OLDEST_DJANGO)/bin/python $(PYTEST) tests/django_backend
	PATH="$(NEWEST)/bin:$(NEWEST)/postgres/bin:$$PATH" $(NEWEST)/bin/python $(PYTEST) tests/django_backend

lint: $(VENV)/.dev  ## style, types and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest -q tests/test_imports.py

bench: $(VENV)/.bench  ## measure against the peers; run it on an idle machine
	$(BIN)/python -m tests.bench $(ARGS)

bench-web: $(VENV)/.dev  ## the dashboard on a store of two million schedules; run it on an idle machine
	$(BIN)/python -m tests.bench.web $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP) -e .
	@touch $@

$(VENV)/.dev $(VENV)/.mutants $(VENV)/.bench $(VENV)/.web: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP) -e ".[$*]"
	@touch $@ $(VENV)/.plain

$(OLDEST)/.ready: pyproject.toml tests/rigs/floors.py
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m tests.rigs.floors > $(@D)/floors.txt
	$(@D)/bin/python $(PIP) --constraint $(@D)/floors.txt -e ".[dev]" "sqlalchemy==2.0.*"
	@touch $@

# PostgreSQL is resolved alone: beside Python, an older one may be chosen so that they can share libraries.
$(NEWEST)/.ready: pyproject.toml
	@command -v micromamba >/dev/null || { echo "micromamba is not on the PATH: install it, since it fetches the newest Python, SQLite and PostgreSQL" >&2; exit 1; }
	rm -rf $(@D)
	$(CONDA) --prefix $(@D) python libsqlite pip
	$(CONDA) --prefix $(@D)/postgres postgresql
	$(@D)/bin/python $(PIP) -e ".[dev]"
	@touch $@

$(OLDEST_DJANGO)/.ready: pyproject.toml tests/rigs/floors.py
	rm -rf $(@D)
	$(CONDA) --prefix $(@D) python=3.12 pip
	$(@D)/bin/python -m tests.rigs.floors > $(@D)/floors.txt
	$(@D)/bin/python $(PIP) --constraint $(@D)/floors.txt -e ".[django,postgres]" hypothesis pytest pytest-timeout pytest-xdist
	@touch $@
