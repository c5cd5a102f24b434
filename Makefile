# `make run` and `make test` set up all that they need in .venv.
PYTHON ?= python3
PORT ?= 8080
# The example watches farcheck's own port. `make run MONITORS=` starts with no file.
MONITORS ?= $(if $(filter 8080,$(PORT)),examples/farcheck.yaml,build/example-$(PORT).yaml)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint timelines bench constraints

run: .venv/run-ready $(filter build/example-%,$(MONITORS))
	PORT=$(PORT) $(BIN)/farcheck up $(if $(MONITORS),"$(MONITORS)")

build/example-%.yaml: examples/farcheck.yaml
	@mkdir -p build
	sed 's/8080/$*/g' $< > $@

test: lint
	$(BIN)/pytest --numprocesses 6 --dist loadfile --no-loadscope-reorder

lint: .venv/dev-ready
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Fault timelines over real processes and brokers. They take half an hour; ARGS="-n 1" runs one at a time.
timelines: .venv/dev-ready
	$(BIN)/pytest -m long -rA --numprocesses 7 --dist worksteal $(ARGS)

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
