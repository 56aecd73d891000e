"""The compile cache under concurrent writers, edited callees and read-only homes."""

import shutil
import sys
from pathlib import Path

import pytest
from running import run

import dtolf_mpi.kernels

PROGRAM = """
import os, sys
import numpy as np
from kernels.caller import total
first = int(os.getenv("PMI_RANK", 0))
for dtype in np.roll(["f8", "f4", "i8", "i2"], first)[: int(sys.argv[1])]:
    assert total(np.array([1, 2, 3], dtype)) == int(sys.argv[2])
print("numba.np.arraymath" in sys.modules)
"""


@pytest.fixture
def program(tmp_path):
    kernels = tmp_path / "kernels"
    kernels.mkdir()
    shutil.copy(Path(dtolf_mpi.kernels.__file__).with_name("jit.py"), kernels)
    (kernels / "callee.py").write_text(
        "from .jit import helper\n@helper\ndef twice(x): return 2 * x\n"
    )
    (kernels / "caller.py").write_text(
        "from .jit import kernel\nfrom .callee import twice\n"
        "@kernel\ndef total(a): return twice(a[0] + a[1] + a[2])\n"
    )

    def start(signatures, expected, ranks=None, cache=tmp_path / "cache"):
        """Returns whether anything was compiled, which must be announced."""
        command = sys.executable, "-B", "-c", PROGRAM, signatures, expected
        done = run(*command, ranks=ranks, cwd=tmp_path, env={"NUMBA_CACHE_DIR": str(cache)})
        assert ("compiling kernels" in done.stderr) == ("True" in done.stdout)
        return "True" in done.stdout

    return start


def test_ranks_that_compile_different_signatures_at_once_share_no_index(program, tmp_path):
    assert program(1, 12, ranks=4)
    indexes = list((tmp_path / "cache").rglob("*.nbi"))
    assert [len(list(index.parent.glob("*.nbc"))) for index in indexes] == [1, 1, 1, 1]
    assert not program(4, 12)


def test_an_edit_to_a_callee_in_another_file_is_seen(program, tmp_path):
    program(1, 12)
    callee = tmp_path / "kernels" / "callee.py"
    callee.write_text(callee.read_text().replace("2 * x", "3 * x"))
    assert program(1, 18)


def test_without_a_writable_cache_kernels_are_compiled_each_time(program, tmp_path):
    (tmp_path / "file").touch()
    assert program(1, 12, cache=tmp_path / "file" / "cache")
    assert not list(tmp_path.rglob("*.nbi"))
