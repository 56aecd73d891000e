"""The compile cache under concurrent writers, edited callees, damage and read-only disks."""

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

    def start(signatures, expected, ranks=None, cache=tmp_path / "cache", before=""):
        """Returns whether anything was compiled, which must be announced."""
        command = sys.executable, "-B", "-c", before + PROGRAM, signatures, expected
        done = run(*command, ranks=ranks, cwd=tmp_path, env={"NUMBA_CACHE_DIR": str(cache)})
        assert ("compiling kernels" in done.stderr) == ("True" in done.stdout)
        start.said = done.stderr.splitlines()
        return "True" in done.stdout

    return start


def test_ranks_that_compile_different_signatures_at_once_share_no_entry(program, tmp_path):
    assert program(1, 12, ranks=4)
    assert len(list((tmp_path / "cache").rglob("*.kernel"))) == 4
    assert not program(4, 12)


def test_an_edit_to_a_callee_in_another_file_is_seen(program, tmp_path):
    program(1, 12)
    callee = tmp_path / "kernels" / "callee.py"
    callee.write_text(callee.read_text().replace("2 * x", "3 * x"))
    assert program(1, 18)


def test_damaged_entries_are_compiled_again_and_mended(program, tmp_path):
    program(4, 12)
    entries = sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    whole = [path.read_bytes() for path in entries]
    damaged = b"", whole[1][:-99], whole[2][:999] + bytes(99) + whole[2][1098:], whole[0]
    for path, content in zip(entries, damaged, strict=False):
        path.write_bytes(content)
    assert program(4, 12)
    assert len(program.said) == 1
    assert not program(4, 12)


def test_a_full_disk_is_told_once_and_leaves_nothing(program, tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))"
    assert program(2, 12, before=full)
    assert sum(f"{tmp_path}/cache" in line and "too large" in line for line in program.said) == 1
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_cache_that_was_copied_into_an_image_is_read(program, tmp_path):
    """No file can be opened for writing, as on a read-only mount, which binds root too."""
    read_only = """
import sys
def refuse(event, details):
    if event == "open" and details[2] & 3 and "image" in str(details[0]):
        raise OSError(30, "Read-only file system")
sys.addaudithook(refuse)
"""
    program(1, 12)
    image = (tmp_path / "cache").rename(tmp_path / "image")
    assert not program(1, 12, cache=image, before=read_only)
    assert program(2, 12, cache=image, before=read_only)
