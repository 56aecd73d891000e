PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-mpi-io test-x86 test-oldest lint bench bench-full bench-paper bench-scale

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

# Between them, these use every dependency. OLDEST=tests runs the whole suite instead.
OLDEST ?= $(addprefix tests/test_, \
	estimator.py formats.py frames.py small_inputs.py text.py virtual_datasets.py \
	commands.py::test_a_long_run_shows_progress_on_stderr \
	commands.py::test_jobs_follow_one_another_on_one_team \
	kernel_cache.py::test_an_edit_to_a_callee_in_another_file_is_seen \
	ranks.py::test_ranks_list_the_pairs_of_brute_force_in_both_engines[2] \
	report.py::test_a_map_is_explained_and_reported_in_the_numbers_of_the_input)

test-oldest: $(VENV)-oldest/.built
	$(VENV)-oldest/bin/pytest $(OLDEST)

# Each "name>=version" of pyproject.toml becomes a constraint "name==version".
# pytest 9.1 warns about the way in which scikit-learn 1.6 lists its checks.
$(VENV)-oldest/.built: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	sed '1,/^\[project\]/d' $< | grep -o '[a-z][^" ]*>=[0-9.]*' | sed 's/\[.*\]//; s/>=/==/' > $(@D)/bounds.txt
	$(@D)/bin/pip install --quiet --no-compile --constraint $(@D)/bounds.txt "pytest<9.1" --editable ".[mpich,dev]"
	touch $@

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
	for part in rankings joins cleaning wide shapes serial; do $(BIN)/python benchmarks/$$part.py --full || exit; done

bench-paper: $(VENV)/.bench
	$(BIN)/python benchmarks/paper.py --full $(BENCH)

bench-scale: $(VENV)/.bench
	$(BIN)/python benchmarks/scale.py $(BENCH)

# One marker file for each extra that is installed.
$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[mpich,$*]"
	touch $@
