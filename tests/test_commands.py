"""`dtolf` as users run it."""

import csv
import os
import sys
from contextlib import nullcontext

import h5py
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from running import collect_scores, load, load_array, run, save

from dtolf_mpi import InputError, lof_scores, top_outliers
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.io.output import write_table
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team


def read_csv(path):
    with open(path, newline="") as file:
        header, *lines = csv.reader(file)
    return {
        name: list(map(float, column))
        for name, column in zip(header, zip(*lines, strict=True), strict=True)
    }


def test_several_files_give_the_same_bytes_on_any_ranks_and_threads(tmp_path, points):
    parts = [
        save(tmp_path / f"{n}.h5", part) for n, part in enumerate(np.split(points, [7, 7, 350]))
    ]
    outputs = set()
    for ranks, threads in [(None, 1), (None, 3), (2, 2), (3, 1)]:
        options = "-k", 5, "--top", "5%", "--threads", threads, "-o", tmp_path / "top.csv"
        run("dtolf", "outliers", *parts, *options, ranks=ranks)
        outputs.add((tmp_path / "top.csv").read_bytes())
    assert len(outputs) == 1
    table, expected = read_csv(tmp_path / "top.csv"), top_outliers(points, 5, 30)
    for name in ("row", "lof", "k_distance", "copies"):
        assert_array_equal(table[name], getattr(expected, name))
    assert_array_equal(np.transpose([table["x0"], table["x1"]]), expected.coordinates)


@pytest.mark.parametrize("ranks", [None, 3])
def test_scores_are_in_row_order_with_their_parameters(ranks, tmp_path):
    points = np.random.default_rng(0).integers(2000, size=(1_700_000 if ranks else 900, 2))
    source = save(tmp_path / "points.h5", points)
    options = "-k", 2, "--duplicates", "count", "-o", tmp_path / "lof.h5"
    run("dtolf", "scores", source, *options, ranks=ranks)
    with h5py.File(tmp_path / "lof.h5") as file:
        assert (file.attrs["k"], file.attrs["duplicates"]) == (2, "count")
        assert file["lof"].dtype == np.float64
        assert_array_equal(file["lof"], lof_scores(points, 2, duplicates="count"))


def test_either_command_writes_either_format(tmp_path, points, points_file):
    run("dtolf", "scores", points_file, "-o", tmp_path / "lof.csv", ranks=2)
    assert read_csv(tmp_path / "lof.csv") == {
        "row": list(range(600)),
        "lof": list(lof_scores(points)),
    }
    run("dtolf", "outliers", points_file, "-o", tmp_path / "top.h5")
    assert_array_equal(load(tmp_path / "top.h5", "row"), top_outliers(points).row)


def test_one_rank_prints_the_chosen_dataset_and_columns(tmp_path, points):
    path = save(tmp_path / "two.h5", other=points[::-1], **{"group/wanted": points})
    options = "--dataset", "group/wanted", "--columns", 1, "--top", 3, "--carry", "none", "--quiet"
    done = run("dtolf", "outliers", path, *options, ranks=2)
    header, *lines = map(str.split, done.stdout.splitlines())
    assert header == ["row", "lof", "k_distance", "copies", "x1"]
    assert [int(line[0]) for line in lines] == list(top_outliers(points[:, 1], top=3).row)
    assert done.stderr == ""


def test_pairs_and_their_groups(tmp_path):
    path = save(tmp_path / "line.h5", [0.0, 50, 1, 20, 50, 2.5, 90])
    outputs = "-o", tmp_path / "pairs.csv", "--groups", tmp_path / "groups.csv"
    done = run("dtolf", "pairs", path, "--within", 1.5, *outputs, ranks=2)
    written = (tmp_path / "pairs.csv").read_text()
    assert written == "row_a,row_b,distance\n1,4,0.0\n0,2,1.0\n2,5,1.5\n"
    assert read_csv(tmp_path / "groups.csv") == {
        "group": [0, 0, 0, 1, 1],
        "row": [0, 2, 5, 1, 4],
        "size": [3, 3, 3, 2, 2],
    }
    assert "engine: boxes" in done.stderr

    other = save(tmp_path / "other.h5", [89, 50])
    run("dtolf", "pairs", path, "--against", other, "--top", 3, *outputs, ranks=3)
    assert read_csv(tmp_path / "pairs.csv") == {
        "row_a": [1, 4, 6],
        "row_b": [1, 1, 0],
        "distance": [0, 0, 1],
    }
    assert read_csv(tmp_path / "groups.csv") == {
        "group": [1, 1, 1, 6, 6],
        "input": [0, 0, 1, 0, 1],
        "row": [1, 4, 1, 6, 0],
        "size": [3, 3, 3, 2, 2],
    }

    run("dtolf", "pairs", path, "--within", 0.5, "--distinct", *outputs)
    assert (tmp_path / "pairs.csv").read_text() == "row_a,row_b,distance\n"


@pytest.mark.slow
def test_more_pairs_than_fit_a_run_are_streamed_in_order(tmp_path):
    points = np.random.default_rng(0).integers(60, size=(2400, 2))
    path = save(tmp_path / "all.h5", points)
    run("dtolf", "pairs", path, "--within", 1000, "-o", tmp_path / "pairs.h5", ranks=2)
    for name, expected in oracle.pairs([points], within=1000).items():
        assert_array_equal(load(tmp_path / "pairs.h5", name), expected)


def test_the_width_that_lsh_chooses_is_reported_and_the_same_on_any_ranks(tmp_path):
    points = np.random.default_rng(0).normal(size=(1500, 20))
    path = save(tmp_path / "wide.h5", points)
    alone, together = (
        run("dtolf", "pairs", path, "--metric", "lsh", ranks=ranks) for ranks in (None, 3)
    )
    assert alone.stdout == together.stdout
    width = float(together.stderr.split("width: ")[1].split(",")[0])
    expected = oracle.pairs([points], 100, metric="lsh", hashes=64, width=width, seed=0)
    listed = np.loadtxt(together.stdout.splitlines()[1:])
    np.testing.assert_allclose(listed, np.column_stack(list(expected.values())), rtol=1e-8)


def test_no_mpi_library_is_needed_without_a_launcher(points_file):
    no_library = {"MPI4PY_LIBMPI": "absent.so", "SLURM_NTASKS": "4"}
    assert len(run("dtolf", "outliers", points_file, env=no_library).stdout.splitlines()) == 101
    done = run("dtolf", "outliers", points_file, env=no_library | {"PMI_SIZE": "2"}, status=2)
    assert "no MPI library" in done.stderr


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_lone_copies_from_a_foreign_launcher_are_refused(variable, points_file):
    done = run("dtolf", "outliers", points_file, env={variable: "4"}, status=2)
    assert "sees only one" in done.stderr
    assert done.stdout == ""


def test_lone_copies_are_refused_from_python_too():
    code = (
        "from mpi4py import MPI; import dtolf_mpi; dtolf_mpi.lof_scores([1, 2], 1, MPI.COMM_WORLD)"
    )
    done = run(sys.executable, "-c", code, env={"OMPI_COMM_WORLD_SIZE": "4"}, status=1)
    assert "sees only one" in done.stderr


def test_a_long_run_shows_progress_on_stderr(points_file):
    code = (
        "import time; from dtolf_mpi.cli import main, progress;"
        "from dtolf_mpi.detectors.lof import pipeline as job;"
        "progress._DELAY_SECONDS = 0.5; find = job.find_unsafe;"
        "job.find_unsafe = lambda *a: time.sleep(3) or find(*a); main.main()"
    )
    done = run(sys.executable, "-c", code, "outliers", points_file)
    assert "\nlocal:   0% after 0:00:0" in done.stderr
    assert "|" not in done.stderr
    assert "%" not in done.stdout


@pytest.mark.parametrize("name", ["result.csv", "result.h5"])
def test_a_failed_write_leaves_the_earlier_result(name, tmp_path):
    def blocks():
        yield {"lof": np.ones(2)}
        raise OSError("No space left on device")

    (tmp_path / name).write_text("earlier")
    with pytest.raises(OSError, match="No space"):
        write_table(tmp_path / name, blocks(), 4, {})
    assert os.listdir(tmp_path) == [name]
    assert (tmp_path / name).read_text() == "earlier"


def test_a_replaced_result_keeps_its_link_and_permissions(tmp_path):
    (tmp_path / "private.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("private.csv")
    write_table(tmp_path / "link.csv", [{"lof": np.ones(1)}], 1, {})
    assert (tmp_path / "private.csv").read_text() == "lof\n1.0\n"
    assert (tmp_path / "private.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("engine", ["boxes", "blocks"])
def test_jobs_follow_one_another_on_one_team(engine, points):
    """The second has too few locations for its k, which the first one's must not hide."""
    team, settings = Team(None), Settings(5, engine=engine)
    for rows, is_enough in [
        (points, True),
        (np.tile(points[:5], (9, 1)), False),
        (points[:50], True),
    ]:
        expectation = nullcontext() if is_enough else pytest.raises(InputError, match=r"has 5$")
        with expectation, Job(team) as job:
            scores = collect_scores(load_array(job, rows), settings)
            np.testing.assert_allclose(scores, oracle.lof(rows, 5)[0], rtol=1e-12)
            assert job.monitor.counts["rows"] == len(rows)
