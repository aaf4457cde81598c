PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
OLDEST := .venv/oldest
ON_OLDEST := tests/components/test_program.py tests/local_stack/test_shortcuts.py \
	tests/components/test_resources.py::test_child_names_do_not_change \
	tests/components/test_resources.py::test_the_dashboard_shows_every_function_and_queue \
	tests/deploy_check/test_deploy_check.py::test_every_component_passes
# The runtime alone, and whole flows, failures and recipes on the memory stack.
QUICK := tests/test_import_cycles.py tests/runtime \
	$(addprefix tests/e2e/test_,buffered.py fanout.py loop.py pipeline.py) \
	$(addprefix tests/features/test_,failure.py handlers.py) \
	$(addprefix tests/jobs/test_,documents.py lifecycle.py nightly.py saga.py)
# Two more than there are cores, since a test on the local stack often waits for a timer.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 2)
PYTEST := $(BIN)/pytest -q -n $(WORKERS) --maxprocesses 6 --dist loadfile --no-loadscope-reorder -p file_order

.PHONY: demo install bytecode test test-quick test-oldest engine test-engine lint faults bench smoke

demo: $(READY)
	@$(BIN)/python stacks/digest/demo.py $(if $(FEEDS),--feeds "$$FEEDS") $(if $(OUT),--out "$$OUT")

install: $(READY)

# Where Python may not write its own, each of the tests' many processes would compile the source.
bytecode: $(READY)
	@$(BIN)/python -m compileall -q components engine functions tools

test: bytecode
	$(PYTEST)

test-quick: bytecode
	$(PYTEST) $(QUICK) -k 'not local'

# The oldest supported Pulumi goes in front of the pinned one, for the tests that depend on it most.
test-oldest: $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(OLDEST) --no-deps -r .ci/oldest.txt
	PYTHONPATH=$(CURDIR)/$(OLDEST) $(BIN)/pytest -q $(ON_OLDEST)

engine: $(READY)
	@engine/install

# These tests mostly wait for the provider, so each file gets a worker of its own.
test-engine: engine bytecode
	$(BIN)/pytest -q -n $(words $(wildcard tests/engine/test_*.py)) --dist loadfile --durations 10 tests/engine

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/mypy stacks/digest/app stacks/digest/smoke_app stacks/digest/*.py
	for example in $(filter-out stacks/digest,$(wildcard stacks/*)); do $(BIN)/mypy $$example || exit; done

faults: $(READY)
	PYTHONPATH=tests $(BIN)/python -m simulation

bench: $(READY)
	$(BIN)/python benchmarks/bench.py

smoke: $(READY)
	$(BIN)/python stacks/digest/smoke.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fanfold needs Python 3.11 or newer")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
