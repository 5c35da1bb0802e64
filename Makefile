PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint race

demo: $(VENV)/has-jaxstat
	$(BIN)/python -m jaxstat

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n 2 -q -m "not slow"

test-all: $(VENV)/has-test
	$(BIN)/python -m pytest -n 2 -q

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

race: $(VENV)/has-benchmarks
	$(BIN)/python -m benchmarks.race

$(VENV)/has-jaxstat: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# One of the dependency groups in pyproject.toml.
$(VENV)/has-%: $(VENV)/has-jaxstat
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
