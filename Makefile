PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e
# A file at a time, so that its fixtures are made once, in the order that tests/conftest.py gives.
# No threads that spin, and no memory handed back to the kernel only to be faulted in again.
LIGHTLY := OPENBLAS_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456
IN_PARALLEL := -n 4 --dist loadfile --no-loadscope-reorder

.PHONY: demo test lint floors faults bench stack

demo: .venv/installed
	$(BIN)/streamcs demo --report build/demo.html

# Idle BLAS threads spin.
test floors: export OPENBLAS_NUM_THREADS = 1

test: .venv/installed-dev
	$(BIN)/python -c "from streamcs_workers.services.loop.warm_up import warm_up; warm_up()"  # once, not in each process
	$(LIGHTLY) $(BIN)/pytest $(IN_PARALLEL) $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The tests again, with the oldest version of each dependency that pyproject.toml allows.
floors:
	$(PYTHON) -m venv --clear build/floors
	$(PYTHON) -m tests.harness.floors > build/floors/constraints.txt
	build/floors/bin/python -m pip install --quiet -c build/floors/constraints.txt -e ".[dev]"
	NUMBA_CACHE_DIR=$(CURDIR)/build/floors/compiled build/floors/bin/pytest $(IN_PARALLEL) $(ARGS)

faults: .venv/installed-dev
	$(BIN)/python -m tests.faults.scenario $(ARGS)

# make bench ARGS="--handbook FILE --ieee FILE". With no file it uses the simulator.
bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

stack: .venv/installed-dev
	$(BIN)/python -m tests.harness.stack

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	@touch $@
