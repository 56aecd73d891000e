PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-mpi-io test-x86 lint bench bench-full bench-paper bench-scale

demo: $(VENV)/.mpich
	mkdir -p build
	$(BIN)/dtolf-gen towns --rows 1000000 --outliers 10 -o build/demo.h5
	$(BIN)/mpiexec -n 2 $(BIN)/dtolf outliers build/demo.h5 --top 12
	@$(BIN)/python -c "import h5py; print('planted rows:', *h5py.File('build/demo.h5')['labels'][:].nonzero()[0])"

test: $(VENV)/.dev
	$(BIN)/pytest -n 2

# Needs Open MPI and its HDF5. On Debian: openmpi-bin libhdf5-openmpi-dev pkg-config
test-mpi-io: $(VENV)/.dev $(VENV)-mpi-io/.built
	DTOLF_MPI_IO_BIN=$(abspath $(VENV)-mpi-io/bin) $(BIN)/pytest -m mpi_io

$(VENV)-mpi-io/.built: pyproject.toml
	$(PYTHON) -m venv $(@D)
	CC=mpicc.openmpi MPICC=mpicc.openmpi CFLAGS="-O0 -g0" \
		HDF5_MPI=ON HDF5_PKGCONFIG_NAME=hdf5-openmpi \
		$(@D)/bin/pip install --quiet --no-binary=h5py --no-cache-dir pytest --editable .
	touch $@

# Needs Debian 12 on Arm. On any other processor the tests skip.
test-x86: $(VENV)/.dev $(if $(filter aarch64,$(shell uname -m)),$(VENV)-x86/python)
	DTOLF_X86=$(abspath $(VENV)-x86) $(BIN)/pytest -m x86 tests/test_processors.py

$(VENV)-x86/python: .ci/x86-python $(VENV)/.dev
	.ci/x86-python $(@D) $(BIN)/python

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/matrix.py $(BENCH)

bench-full: $(VENV)/.bench
	$(BIN)/python benchmarks/matrix.py --full $(BENCH)
	for part in calls costs formats quality; do $(BIN)/python benchmarks/$$part.py || exit; done

bench-paper: $(VENV)/.bench
	$(BIN)/python benchmarks/paper.py --full $(BENCH)

bench-scale: $(VENV)/.bench
	$(BIN)/python benchmarks/scale.py $(BENCH)

# One marker file for each extra that is installed.
$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[mpich,$*]"
	touch $@
