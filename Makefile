PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install -q -c constraints.txt
# Tests and benchmarks also run on PostgreSQL where its server is installed.
WITH_POSTGRES := $(if $(or $(wildcard /usr/lib/postgresql/*/bin/initdb),$(shell command -v initdb)),scripts/with-postgres)

.PHONY: install demo test soak bench lock

install: .venv/installed

demo: .venv/installed
	$(BIN)/wardcast demo $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m compileall -q app
	POSTGRES_OPTIONS="-c fsync=off" $(WITH_POSTGRES) $(BIN)/pytest -q -n 3 $(ARGS)

soak: .venv/installed-dev
	$(WITH_POSTGRES) $(BIN)/pytest -q -n 2 -rP --soak tests/test_faults.py tests/test_fuzz.py $(ARGS)

bench: .venv/installed-dev .venv/installed-bench
	$(WITH_POSTGRES) $(BIN)/python -m benchmarks $(ARGS)

# After upgrading packages in .venv.
lock: .venv/installed-dev .venv/installed-bench
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Wardcast needs Python 3.11 or later.')"
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	touch $@

.venv/installed-%: .venv/installed
	$(PIP) -e ".[$*]"
	touch $@
