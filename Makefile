PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint gpu-check checksums

run: .venv/installed
	$(BIN)/eitbench run --task disks-submatrix-1pct

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: .venv/installed
	$(BIN)/python -m perf.gpu

checksums: .venv/installed
	$(BIN)/python -m eitbench.loading.checksums

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
