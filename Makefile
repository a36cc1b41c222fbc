PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo quick test lint

demo: .venv/.plain
	$(BIN)/cobaya-run --force yaml_examples/demo.yaml
	$(BIN)/bisq report chains/demo

quick: .venv/.dev
	$(PYTEST) -m quick

test: .venv/.dev
	$(BIN)/python -m compileall -q cobaya_bisq
	$(PYTEST)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.plain
