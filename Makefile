PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-all lint schema

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,benchmark]"
	touch $@

demo: install
	$(BIN)/taskpick demo

test: install
	$(BIN)/pytest -m "not slow"

test-all: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: install
	$(BIN)/python -m taskpick.spaces.spec.schema > docs/spec.schema.json
	{ sed '/^<!-- /q' docs/spec.md; $(BIN)/python -m taskpick.spaces.spec.reference; } > docs/spec.new
	mv docs/spec.new docs/spec.md
