PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench bench-scale

demo: $(VENV)/.mpich
	mkdir -p build
	$(BIN)/dtolf-gen towns --rows 1000000 --outliers 10 -o build/demo.h5
	$(BIN)/mpiexec -n 2 $(BIN)/dtolf outliers build/demo.h5 --top 12
	@$(BIN)/python -c "import h5py; print('planted rows:', *h5py.File('build/demo.h5')['labels'][:].nonzero()[0])"

test: $(VENV)/.dev
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/run.py $(BENCH)

bench-scale: $(VENV)/.bench
	$(BIN)/python benchmarks/scale.py $(BENCH)

# One marker file for each extra that is installed.
$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[mpich,$*]"
	touch $@
