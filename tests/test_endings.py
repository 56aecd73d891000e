"""Jobs end cleanly, and say what a user could not see."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from running import PATH, run, save

from dtolf_mpi import InputError, closest_pairs, lof_scores, top_outliers
from dtolf_mpi.detectors.lof import pipeline
from dtolf_mpi.pairs import capacity, top_pairs
from dtolf_mpi.search.blocks.engine import Blocks

pytestmark = pytest.mark.slow

POINTS = np.random.default_rng(0).random((20_000, 2))
PLATEAU = [0.5, 0.5, 0.5, 0.5, 1.5, 3.5, 4.5, 20.5]


def started(*command, cwd, **variables):
    return subprocess.Popen(command, cwd=cwd, env=os.environ | {"PATH": PATH} | variables)


def wait_for(path, job):
    while job.poll() is None and not (path.exists() and path.read_text()):
        time.sleep(0.02)
    return int(path.read_text())


def test_ctrl_c_stops_the_block_engines_threads(monkeypatch):
    compared, main = [], threading.main_thread().ident

    def compare(*_):
        compared.append(None)
        is_second = len(compared) == 2
        time.sleep(0.2)  # first, since Python misses a signal that comes just before a wait
        if is_second:
            signal.pthread_kill(main, signal.SIGINT)

    monkeypatch.setattr(Blocks, "_compare", compare)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        lof_scores(POINTS, engine="blocks", threads=2)  # four blocks, and so ten pairs
    time.sleep(1.2)
    assert len(compared) <= 4


STUCK_IN_MPI_INIT = """
import ctypes, os, pathlib
from dtolf_mpi.cli import main, shell
def wait_with_the_lock_held():
    pathlib.Path("pid").write_text(str(os.getpid()))
    while True:
        ctypes.PyDLL(None).sleep(100)
shell.launched_world = wait_with_the_lock_held
shell.sys.setswitchinterval(100)
main.main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_rank_that_waits_for_the_others_to_start(number, tmp_path):
    with started(sys.executable, "-c", STUCK_IN_MPI_INIT, "doctor", cwd=tmp_path) as job:
        try:
            os.kill(wait_for(tmp_path / "pid", job), number)
            assert job.wait(20) == -number
        finally:
            job.kill()


WRITING_FOR_EVER = """
import os, pathlib, time
from dtolf_mpi.cli.main import main
from dtolf_mpi.io import output
rank = os.environ["PMI_RANK"]
pathlib.Path(f"pid{rank}").write_text(str(os.getpid()))
def write(draft, *_):
    pathlib.Path("writing").write_text("1")
    for _ in range(4):  # as a library does that opens its file late
        time.sleep(0.03)
        draft.touch()
    time.sleep(100)
output._write_csv = write
main()
"""


@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_to_any_rank_leaves_no_draft(rank, points_file, tmp_path):
    program = "mpiexec", "-n", "2", sys.executable, "-c", WRITING_FOR_EVER
    with started(*program, "pairs", points_file, "-o", "pairs.csv", cwd=tmp_path) as job:
        wait_for(tmp_path / "writing", job)
        os.kill(wait_for(tmp_path / f"pid{rank}", job), signal.SIGTERM)
        assert job.wait(30) != 0
    assert not [path for path in tmp_path.iterdir() if path.suffix in (".part", ".csv")]


@pytest.mark.parametrize("launcher", ["", "mpiexec -n 2"])
def test_files_are_written_though_the_tables_reader_has_left(launcher, tmp_path):
    save(tmp_path / "points.h5", POINTS)
    options = "--within 0.01 --top 1000000 --groups groups.csv --stats stats.json"
    done = run("sh", "-c", f"{launcher} dtolf pairs points.h5 {options} | head -1", cwd=tmp_path)
    assert done.stdout.split() == ["row_a", "row_b", "distance"]
    expected = pd.DataFrame(closest_pairs(POINTS, within=0.01).groups())
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "groups.csv"), expected)
    assert (tmp_path / "stats.json").exists()


def test_a_second_job_on_one_checkpoint_folder_is_refused(tmp_path, monkeypatch):
    find_unsafe, said = pipeline.find_unsafe, []
    command = "dtolf", "scores", save(tmp_path / "points.h5", POINTS[:999]), "-o", "lof.h5"

    def start_another(*given):
        said.append(run(*command, "--checkpoint", "saved", ranks=2, cwd=tmp_path, status=2).stderr)
        return find_unsafe(*given)

    expected = lof_scores(POINTS[:999])
    monkeypatch.setattr(pipeline, "find_unsafe", start_another)
    np.testing.assert_array_equal(lof_scores(POINTS[:999], checkpoint=tmp_path / "saved"), expected)
    assert "another job is using the checkpoint folder saved" in said[0]
    assert os.listdir(tmp_path) == ["points.h5"]


def test_a_failed_call_frees_its_checkpoint_and_the_next_says_what_it_reused(
    tmp_path, monkeypatch, caplog
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(pipeline, "route_unsafe", lambda *_: 1 / 0)
        lof_scores(POINTS, checkpoint=tmp_path, threads=2)
    with caplog.at_level(logging.INFO):
        lof_scores(POINTS, checkpoint=tmp_path, threads=2)
    assert "resumed: took 2 finished partitions" in caplog.text


def test_an_id_that_the_terminal_cannot_show(tmp_path):
    (tmp_path / "a.csv").write_text("name,x\nCafé,0.5\n東京,1.25\nb,7.5\n", encoding="utf-8")
    env = {"PYTHONIOENCODING": "ascii"}
    shown = run("dtolf", "pairs", "a.csv", "--id", "name", "--top", 1, env=env, cwd=tmp_path).stdout
    assert shown.split()[-2:] == ["Caf\\xe9", "\\u6771\\u4eac"]


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ([POINTS], {"within": 0.5}),
        ([POINTS, POINTS[:900]], {"within": 0.5, "engine": "blocks"}),
        ([np.zeros(20_000)], {"within": 0}),
        ([np.arange(20_000)], {"within": 5, "metric": "bits"}),
    ],
)
def test_a_radius_whose_pairs_cannot_fit_is_refused_before_the_search(inputs, options, monkeypatch):
    monkeypatch.setattr(capacity.shutil, "disk_usage", lambda _: Mock(free=24_000_000))
    monkeypatch.setattr(top_pairs.PairCollector, "keep", None)
    with pytest.raises(InputError, match=r"pairs are within .* 1,000,000 fit on the scratch disk"):
        closest_pairs(inputs[0], against=inputs[1] if inputs[1:] else None, **options)


@pytest.mark.parametrize("seed", range(8))
def test_a_radius_whose_pairs_just_fit_is_not_refused(seed, monkeypatch):
    points = np.random.default_rng(seed).random((20_000, 2))
    points[np.random.default_rng(seed).choice(20_000, 20 * 2 ** (seed % 5))] = 0.5
    count = len(closest_pairs(points, within=1e-3 * seed))
    monkeypatch.setattr(capacity.shutil, "disk_usage", lambda _: Mock(free=24 * count))
    assert len(closest_pairs(points, within=1e-3 * seed)) == count


def test_pairs_that_cannot_fit_the_callers_memory_are_refused(monkeypatch):
    monkeypatch.setattr(capacity, "_HELD_BYTES", 2**30)
    for distinct in (False, True):
        with pytest.raises(InputError, match="fit in memory; the command writes"):
            closest_pairs(POINTS, within=0.01, distinct=distinct)


def test_a_cap_leaves_the_callers_allocator_alone(monkeypatch):
    import ctypes

    library = Mock(wraps=ctypes.CDLL(None))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    lof_scores(POINTS, memory="20G")
    assert library.malloc_trim.called
    assert not library.mallopt.called


@pytest.mark.parametrize("call", ["top_outliers", "lof_scores", "closest_pairs"])
def test_a_cap_holds_in_a_call_from_python(call, tmp_path):
    save(tmp_path / "points.h5", np.random.default_rng(0).random((3_000_000, 2)))
    code = f"import dtolf_mpi; dtolf_mpi.{call}('points.h5', memory='{{}}', stats='s.json')"
    for cap in ("4G", "300M"):  # the first may compile
        run(sys.executable, "-c", code.format(cap), cwd=tmp_path)
    assert pd.read_json(tmp_path / "s.json", typ="series")["ranks"][0]["peak_bytes"] <= 300 << 20


def test_a_list_that_ends_inside_a_tie_says_so(caplog):
    line = [-20.5, -1.5, -0.5, 0.5, 1.5, 20.5]
    assert len(top_outliers(line, 2, top=2)) + len(closest_pairs(line, 3)) == 5
    assert not caplog.text
    assert top_outliers(line, 2, top=1, explain=True).row.tolist() == [0]
    assert "row 5 has the same score as row 0" in caplog.text
    assert closest_pairs(line, 2).row_a.tolist() == [1, 2]
    assert "more pairs are as close as the last" in caplog.text


@pytest.mark.parametrize(("command", "ranks"), [("outliers", None), ("scores -o lof.csv", 2)])
def test_infinite_scores_are_counted_and_explained(command, ranks, tmp_path):
    save(tmp_path / "points.h5", [*PLATEAU, *(np.array(PLATEAU) + 100)])
    line = f"dtolf {command} points.h5 -k 2 --duplicates count"
    said = run(*line.split(), ranks=ranks, cwd=tmp_path).stderr
    assert said.count("2 of these scores are infinite: each has a neighbour with more than 2") == 1


@pytest.mark.parametrize("start", ["import dtolf_mpi.cli.main", "from dtolf_mpi import lof_scores"])
def test_windows_is_told_that_it_is_not_supported(start):
    code = f"import shlex, sys; sys.platform = 'win32'; {start}"
    assert "does not support Windows" in run(sys.executable, "-c", code, status=1).stderr


def test_one_command_fills_the_kernel_cache(tmp_path):
    env, random = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}, np.random.default_rng(0)
    assert (
        str(tmp_path)
        in run("dtolf", "compile", "--metric", "euclidean", env=env, timeout=900).stderr
    )
    np.savetxt(tmp_path / "narrow.csv", random.normal(size=(9000, 3)), delimiter=",")
    np.save(tmp_path / "wide.npy", random.normal(size=(3000, 60)).astype("f4"))
    for line in [
        "outliers narrow.csv --explain",
        "scores narrow.csv --reference narrow.csv --scale robust -o out.h5",
        "pairs narrow.csv --within 0.1 --groups groups.csv -o out.h5",
        "neighbours narrow.csv -o out.h5",
        "partition narrow.csv -o store.h5",
        "outliers wide.npy",
        "pairs wide.npy",
        "neighbours wide.npy -o out.h5",
    ]:
        assert (
            "compiling" not in run("dtolf", *line.split(), ranks=2, env=env, cwd=tmp_path).stderr
        ), line
