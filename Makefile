# Every target but gpu-check runs in .venv, which `make install` creates.
PYTHON ?= python3
BIN ?= .venv/bin
NATIVE_SOURCES = $(shell git ls-files '*.h' '*.cpp' '*.cu' '*.cuh')
RESULTS ?= results
EXTRAS ?= dev

.PHONY: install demo test lint bench gpu-check

install:
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[$(EXTRAS)]'

demo:
	$(BIN)/python -m informer_fast.demo
	$(BIN)/python -m benchmarks --quick

test:
	OMP_NUM_THREADS=1 PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pytest -q -n auto --dist worksteal $(TESTS)

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

bench:
	$(BIN)/python -m benchmarks

# Offline, with the packages that $(PYTHON) already has. ETTH1=ETTh1.csv adds the published runs.
gpu-check:
	$(PYTHON) -m benchmarks gpu-check --out $(RESULTS) $(if $(ETTH1),--etth1 "$(ETTH1)")
