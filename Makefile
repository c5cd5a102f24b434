# `make run` and `make test` set up all that they need in .venv.
PYTHON ?= python3
MONITORS ?= examples/farcheck.yaml
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint timelines bench constraints

run: .venv/run-ready
	$(BIN)/farcheck up "$(MONITORS)"

test: lint
	$(BIN)/pytest --numprocesses 4 --dist worksteal

lint: .venv/dev-ready
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Fault timelines over real processes and brokers. They take about an hour; ARGS="-n 3" runs three at once.
timelines: .venv/dev-ready
	$(BIN)/pytest -m long -rA $(ARGS)

bench: .venv/dev-ready
	$(BIN)/python -m benchmarks $(ARGS)

# Pin the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet ".[dev]"
	build/pins/bin/pip freeze --exclude farcheck > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "farcheck needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/run-ready: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing farcheck into .venv"
	$(INSTALL) --editable .
	@touch $@

.venv/dev-ready: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing farcheck and its test tools into .venv"
	$(INSTALL) --editable ".[dev]"
	@touch $@ .venv/run-ready
