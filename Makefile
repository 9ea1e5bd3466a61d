PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard src/stanch/_native/*.[ch] src/stanch/_native/shim/*.[ch])

.PHONY: demo test lint bench clean

demo: $(VENV)/.core
	$(BIN)/stanch demo

test: $(VENV)/.test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n auto $(PYTEST_FLAGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/all.py $(BENCHMARKS)

clean:
	rm -rf $(VENV) build src/*.egg-info src/stanch/_native/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# One of the extras in pyproject.toml.
$(VENV)/.%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@ $(VENV)/.core
