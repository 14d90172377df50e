PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLING := Installing gemmeter and PyTorch into $(VENV). The first time, this downloads about \
	3 GB and takes minutes.

.PHONY: run test test-fast lint results results-cpu

run: $(VENV)/.installed
	$(BIN)/gemmeter $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --dist loadfile $(ARGS)

test-fast: $(VENV)/.installed-dev
	$(MAKE) test ARGS='-m "not slow" $(ARGS)'

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

results: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" benchmarks/remake.sh gpu

results-cpu: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" benchmarks/remake.sh cpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	@echo "$(INSTALLING)"
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	@echo "$(INSTALLING)"
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
