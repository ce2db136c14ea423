PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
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
	uv pip compile pyproject.toml --quiet --upgrade --universal --python-version 3.14 --all-extras \
		--group test --group lint --group slow --group bench \
		--no-header --no-annotate --output-file constraints.txt

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q app training
	touch $@

$(VENV)/.group-%: $(VENV)/.installed
	$(INSTALL) --group $*
	touch $@

# Other servers' clients need older libraries and an older Python, which uv finds or fetches.
.venv-clients/.installed .venv-mlserver/.installed: .venv-%/.installed: $(VENV)/.group-slow
	$(BIN)/uv venv --quiet --clear --no-project --python ">=3.11,<3.13" .venv-$*
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-$* --group $*
	touch $@
