"""h5py with MPI-IO on Open MPI, beside the h5py of this environment."""

import os
from pathlib import Path

import carry_cases
import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from running import ON_RANKS, run, save

pytestmark = pytest.mark.mpi_io

LOOSE = "essay", "tags", "record", "blob"  # MPI-IO writes no cells of varying length

# Lists each file that is opened through MPI-IO, with its mode and how many ranks open it.
SPY = """
import h5py, runpy, sys
opening = h5py.File.__init__
def spy(file, name, mode="r", **options):
    if options.get("driver") == "mpio":
        print(f"mpio-{mode}-{options['comm'].size}", file=sys.stderr)
    opening(file, name, mode, **options)
h5py.File.__init__ = spy
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def on_open_mpi(program, *arguments, limit="true", **options):
    tools = Path(os.environ["DTOLF_MPI_IO_BIN"])
    launcher = "mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 3
    spied = (
        ("-c", SPY, tools / program) if program.startswith("dtolf") else ("-m", "mpi4py", program)
    )
    limited = "sh", "-c", f'{limit}; exec "$@"', "sh"
    return run(*launcher, *limited, tools / "python", *spied, *arguments, **options)


def assert_same_file(first, second, but=()):
    with h5py.File(first) as a, h5py.File(second) as b:
        assert list(a) == list(b)
        assert dict(a.attrs) | dict.fromkeys(but) == dict(b.attrs) | dict.fromkeys(but)
        for name in a:
            assert_array_equal(a[name][()], b[name][()], name, strict=True)


@pytest.mark.parametrize("rows", [2, 900_000])  # with 2, some ranks have nothing to write
def test_the_same_files_come_out(rows, tmp_path):
    serial, parallel = tmp_path / "serial", tmp_path / "parallel"
    serial.mkdir()
    parallel.mkdir()
    for command, opened in [
        (f"dtolf-gen towns --rows {rows} --pairs 1 -o points.h5", ["w-3"]),
        ("dtolf partition points.h5 --id pair -o store.h5", ["r-1", "w-1"]),
        ("dtolf scores points.h5 -k 1 -o flat.h5", ["r-1", "w-3"]),
        ("dtolf scores store.h5 -k 1 -o stored.h5", ["r-1", "w-3"]),
    ]:
        run(*command.split(), cwd=serial)
        messages = on_open_mpi(*command.split(), cwd=parallel).stderr
        assert all(f"mpio-{mode}" in messages for mode in opened)
    files = (sorted(folder.rglob("*.h5")) for folder in (serial, parallel))
    for first, second in zip(*files, strict=True):
        assert_same_file(first, second, but=["folder"])


def test_carried_columns_come_out_the_same(tmp_path):
    carry_cases.write_inputs(tmp_path)
    names = ",".join(name for name in carry_cases.CELLS if name not in LOOSE)
    command = f"dtolf scores all.parquet --columns x,y --carry {names} -o".split()
    run(*command, "serial.h5", cwd=tmp_path)
    assert "mpio-w-3" in on_open_mpi(*command, "parallel.h5", cwd=tmp_path).stderr
    assert_same_file(tmp_path / "serial.h5", tmp_path / "parallel.h5")


def test_a_full_disk_is_named_and_leaves_no_draft(tmp_path):
    command = "dtolf-gen", "uniform", "--rows", 4_000_000, "-o", "points.h5"
    done = on_open_mpi(*command, limit="ulimit -f 60000", cwd=tmp_path, status=1)
    assert "cannot write points.h5: File too large" in done.stderr
    assert not os.listdir(tmp_path)


def test_a_truncated_block_is_refused_by_name(tmp_path):
    save(tmp_path / "points.h5", np.random.default_rng(0).random((5000, 2)))
    run("dtolf", "partition", "points.h5", "-o", "store.h5", cwd=tmp_path)
    block = next(tmp_path.glob("*/block-000005.h5"))
    block.write_bytes(block.read_bytes()[:-9])
    assert block.name in on_open_mpi("dtolf", "pairs", "store.h5", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    "function", ["long_and_many_reductions", "bounded_rounds", "public_functions"]
)
def test_collectives(function):
    """Open MPI is the one that splits a reduction's buffer."""
    assert on_open_mpi(str(ON_RANKS), function, status=None).returncode == 0
