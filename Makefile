PYTHON ?= python3
BIN := .venv/bin
DEVICE := cuda
# The tests of one file stay in one process, where they share its fixtures.
PYTEST := $(BIN)/python -m pytest --dist loadfile
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
INSTALLED := .venv/.installed
DEV_INSTALLED := .venv/.installed-dev

.PHONY: install install-dev demo test test-faults test-gpu lint

install: $(INSTALLED)

install-dev: $(DEV_INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) .
	touch $@

$(DEV_INSTALLED): $(INSTALLED)
	$(PIP_INSTALL) '.[dev]'
	touch $@

demo: install
	$(BIN)/search launch spaces/prefix_scan.yaml

# Three processes keep two cores busy while some wait. Reordering would put the slowest files last.
test: install-dev
	$(PYTEST) --numprocesses 3 --no-loadscope-reorder

test-faults: install-dev
	$(PYTEST) --numprocesses 2 tests/faults

# It installs nothing, since a GPU machine may have no network. DEVICE=cpu rehearses it.
test-gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.gpu --device $(DEVICE)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
