PYTHON ?= python3
BIN := .venv/bin
# The tests of one file stay in one process, where they share its fixtures.
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile
INSTALLED := .venv/.installed

.PHONY: install demo test test-faults lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/search launch spaces/prefix_scan.yaml

test: install
	$(PYTEST)

test-faults: install
	$(PYTEST) tests/faults

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
