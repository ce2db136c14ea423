PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test test-slow lint bench constraints
.SECONDARY:

run: $(VENV)/.installed
	$(BIN)/tabserve serve

test: $(VENV)/.group-test
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile --ignore tests/slow -m "not slow"

# Also needs git, Chromium, Firefox and Prometheus on PATH.
test-slow: $(VENV)/.group-test $(VENV)/.group-slow .venv-clients/.installed .venv-mlserver/.installed
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile -m slow

lint: $(VENV)/.group-test $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Linux, two cores and wrk. SUITE=all runs every suite.
bench: $(VENV)/.group-test $(VENV)/.group-slow $(VENV)/.group-bench
	$(BIN)/python -m benchmarks $(SUITE)

# Needs uv.
constraints:
	uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --all-extras \
		--group test --group lint --group slow --group bench \
		--no-header --no-annotate --output-file constraints.txt

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q app training
	touch $@

$(VENV)/.group-%: $(VENV)/.installed
	$(INSTALL) --group $*
	touch $@

# Other servers' clients pin older libraries, so they get environments of their own.
.venv-clients/.installed .venv-mlserver/.installed: .venv-%/.installed: $(VENV)/.installed
	$(PYTHON) -m venv .venv-$*
	$(BIN)/python -m pip --python .venv-$* install --quiet --group $*
	touch $@
