PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint faults bench smoke

demo: $(READY)
	@$(BIN)/python stacks/digest/demo.py $(if $(FEEDS),--feeds "$$FEEDS") $(if $(OUT),--out "$$OUT")

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy stacks/digest/app stacks/digest/*.py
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
