PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Compiling every installed module takes minutes, and most are never imported. Those that
# are must be kept once compiled, or each worker process spends a quarter minute on them.
PIP_INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Two processes of one thread each. A file stays in one process, so its fixtures are made once.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
CAPPED := mlflow optuna "ray[default,tune]" torch transformers

.PHONY: install demo test test-all test-latest lint schema

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable ".[dev,benchmark]"
	touch $@

demo: install
	$(BIN)/taskpick demo

test: install
	$(PYTEST) -m "not slow"

test-all: install
	$(PYTEST)

# The newest releases of the capped libraries, in an environment of their own.
test-latest: BIN := .venv-latest/bin
test-latest:
	$(PYTHON) -m venv .venv-latest
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable ".[dev,benchmark]"
	$(BIN)/python $(PIP_INSTALL) --upgrade $(CAPPED)
	$(PYTEST) -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: install
	$(BIN)/python -m taskpick.spaces.spec.schema > docs/spec.schema.json
	{ sed '/^<!-- /q' docs/spec.md; $(BIN)/python -m taskpick.spaces.spec.reference; } > docs/spec.new
	mv docs/spec.new docs/spec.md
