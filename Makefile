PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
OLDEST := .venv/oldest
ON_OLDEST := tests/components/test_program.py \
	tests/components/test_resources.py::test_child_names_do_not_change \
	tests/components/test_resources.py::test_the_dashboard_shows_every_function_and_queue \
	tests/deploy_check/test_deploy_check.py::test_every_component_passes

.PHONY: demo install test test-oldest engine test-engine lint faults bench smoke

demo: $(READY)
	@$(BIN)/python stacks/digest/demo.py $(if $(FEEDS),--feeds "$$FEEDS") $(if $(OUT),--out "$$OUT")

install: $(READY)

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# The oldest supported Pulumi goes in front of the pinned one, for the tests that depend on it most.
test-oldest: $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(OLDEST) --no-deps -r .ci/oldest.txt
	PYTHONPATH=$(CURDIR)/$(OLDEST) $(BIN)/pytest -q $(ON_OLDEST)

engine: $(READY)
	@engine/install

# These tests mostly wait for the provider, so each file gets a worker of its own.
test-engine: engine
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
