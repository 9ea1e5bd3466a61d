PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet
PYTEST = $(BIN)/pytest -n auto --dist worksteal
# A build also deletes binaries that were made for one version of Python: see setup.py.
BUILD_INPUTS := pyproject.toml setup.py $(shell find src/stanch/_native -name '*.[ch]')

# Each target installs the extra that it needs, unless EXTRAS names several to install at once.
with = $(VENV)/.$(or $(EXTRAS),$1)

.PHONY: demo setup test test-all lint bench clean

demo: $(VENV)/.core
	$(BIN)/stanch demo

setup: $(call with,test-all)

test: $(call with,test)
	$(BIN)/python -m compileall -q src
	$(PYTEST) --quick $(PYTEST_FLAGS)

test-all: $(call with,test-all)
	$(BIN)/python -m compileall -q src
	$(PYTEST) $(PYTEST_FLAGS)

lint: $(call with,lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(call with,bench)
	$(BIN)/python benchmarks/all.py $(BENCHMARKS)

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/stanch/_native/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.%: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	@touch $@ $(VENV)/.core
