"""The same bytes on every processor: with NumPy's routines exchanged, and on an emulated x86."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import portable_jobs
import pytest
from numpy.testing import assert_allclose
from portable_jobs import JOBS, files_in, write_inputs
from running import PATH, load, run

SCRIPT = portable_jobs.__file__
ON_RANKS = "outliers-haversine-boxes.csv"
# The kernel cache is keyed on these, so the cross-compiler and the emulated runs share them.
HASWELL = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.2",
    "NUMBA_ENABLE_AVX": "1",
}


def differing(folder, other):
    files, others = files_in(folder), files_in(other)
    return sorted(name for name in files | others if files.get(name) != others.get(name))


def new_folder(path):
    path.mkdir()
    return path


def test_files_do_not_depend_on_numpys_routines(tmp_path):
    jobs = [name for name in JOBS if name.startswith(("store-", "gen-")) or "haversine-box" in name]
    write_inputs(tmp_path / "inputs")
    run(sys.executable, SCRIPT, *jobs, cwd=new_folder(tmp_path / "real"))
    run(sys.executable, SCRIPT, "--other-routines", *jobs, cwd=new_folder(tmp_path / "other"))
    assert set(jobs) <= set(files_in(tmp_path / "real"))
    assert differing(tmp_path / "real", tmp_path / "other") == []


@pytest.fixture(scope="module")
def emulator():
    if platform.machine() != "aarch64":
        pytest.skip("x86-64 is emulated only on Linux for Arm")
    assert os.getenv("DTOLF_X86"), "run these tests by `make test-x86`"
    return Path(os.environ["DTOLF_X86"])


@pytest.fixture(scope="module")
def results(emulator, tmp_path_factory):
    """A folder with the files of native and emulated runs, and the kernels that were missed."""
    root, cache = tmp_path_factory.mktemp("processors"), emulator / "kernels"
    write_inputs(root / "inputs")
    source = str(Path(__file__).parent.parent)
    x86 = HASWELL | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": source}

    # The cross-compiler works on one core while the native jobs run on another.
    command = [sys.executable, Path(__file__).with_name("cross_compile.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | x86) as compiler:
        ranks = [shutil.which("mpiexec", path=PATH), "-n", "2"]
        for folder, launcher, jobs in [("arm", [], []), ("arm-ranks", ranks, [ON_RANKS])]:
            subprocess.run(
                [*launcher, sys.executable, SCRIPT, "--record", *jobs],
                cwd=new_folder(root / folder),
                stdout=compiler.stdin,
                check=True,
                timeout=900,
            )
    assert compiler.returncode == 0

    compiled, python = set(cache.rglob("*.kernel")), emulator / "python"
    run(python, SCRIPT, cwd=new_folder(root / "x86"), env=x86, timeout=900)
    run(python, SCRIPT, ON_RANKS, cwd=new_folder(root / "x86-ranks"), env=x86, ranks=2)
    return root, set(cache.rglob("*.kernel")) - compiled


@pytest.mark.x86
def test_the_emulated_numpy_uses_avx2(emulator):
    code = "from numpy._core._multiarray_umath import __cpu_features__ as has; assert has['AVX2']"
    run(emulator / "python", "-c", code)


@pytest.mark.x86
@pytest.mark.parametrize("job", [name for name in JOBS if name != "gen-vectors.h5"])
def test_x86_writes_the_same_bytes(job, results):
    root, _ = results
    assert (root / "arm" / job).stat().st_size
    assert [name for name in differing(root / "arm", root / "x86") if name.startswith(job)] == []


@pytest.mark.x86
def test_generated_vectors_differ_only_by_the_rounding_of_blas(results):
    arm, x86 = (load(results[0] / folder / "gen-vectors.h5") for folder in ("arm", "x86"))
    assert_allclose(x86, arm, rtol=0, atol=1e-13 * np.abs(arm).max())


@pytest.mark.x86
def test_two_x86_ranks_write_the_same_bytes(results):
    root, _ = results
    assert files_in(root / "x86-ranks") == {ON_RANKS: (root / "arm" / ON_RANKS).read_bytes()}


@pytest.mark.x86
def test_hardly_a_kernel_is_left_to_compile_under_emulation(results):
    """Each takes many seconds there. A few may be for x86 alone."""
    _, missed = results
    assert len(missed) <= 3, sorted(path.name for path in missed)


@pytest.mark.x86
@pytest.mark.parametrize(
    ("processor", "features", "instruction"),
    [
        ("haswell", "+avx2", r"vpmaddwd\s.*ymm"),
        ("alderlake", "+avx2,+avxvnni", r"vpdpbusd\s.*ymm"),
        ("icelake-server", "+avx2,+avx512f,+avx512vnni", r"vpdpbusd\s.*zmm"),
    ],
)
def test_each_x86_gets_its_byte_instruction(processor, features, instruction):
    """The emulator has no VNNI, so this is all that a test can show of it."""
    aim = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    script = Path(__file__).with_name("cross_compile.py")
    assert re.search(
        instruction, run(sys.executable, script, "--assembly", env=HASWELL | aim).stdout
    )
