"""Killed jobs, and resuming them."""

import json
import os
import sys

import numpy as np
import pytest
from running import ON_RANKS, find_outliers, load, on_ranks, read, run, save

from dtolf_mpi import InputError, closest_pairs, lof_scores, top_outliers
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.parallel import checkpoint

pytestmark = pytest.mark.slow

POINTS = np.random.default_rng(0).normal(size=(3000, 2))[
    np.arange(4000) % 3000 * (np.arange(4000) % 4 > 0)
]


def test_resuming_on_other_ranks_changes_nothing(tmp_path):
    done = on_ranks(3, "resuming_on_other_ranks_changes_nothing", 0, 8, tmp_path, status=None)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "phase", ["read", "partition", "local", "exchange", "boundary", "reduce", "write"]
)
def test_a_rank_is_killed_in_each_phase_and_the_job_resumes(phase, tmp_path):
    save(tmp_path / "points.h5", POINTS)
    (tmp_path / "lof.h5").write_text("earlier")
    arguments = "scores", "points.h5", "-o", "lof.h5", "--checkpoint", "saved", "--stats", "s.json"
    command = sys.executable, ON_RANKS, "kill_one_rank", phase, *arguments
    assert run(*command, ranks=2, cwd=tmp_path, status=None, timeout=60).returncode
    assert (tmp_path / "lof.h5").read_text() == "earlier"

    run("dtolf", *arguments, ranks=3 if phase == "local" else None, cwd=tmp_path)
    np.testing.assert_array_equal(load(tmp_path / "lof.h5", "lof"), lof_scores(POINTS))
    stats = json.loads((tmp_path / "s.json").read_text())
    assert (stats["resumed"] > 0) == (phase not in ("read", "partition"))
    assert stats["rows"] == len(POINTS)
    assert not (tmp_path / "saved").exists()


@pytest.fixture
def saved(tmp_path):
    find_outliers(*read([POINTS], None, 1, tmp_path), Settings(5), 10)
    return tmp_path


def test_a_checkpoint_of_another_job_is_refused_and_kept(saved):
    files, changed = sorted(saved.iterdir()), POINTS.copy()
    changed[777, 1] = np.nextafter(changed[777, 1], 9)
    for call, message in [
        (lambda: top_outliers(changed, 5, 10, checkpoint=saved), "its data"),
        (lambda: top_outliers(POINTS[::-1], 5, 10, checkpoint=saved), "its data"),
        (lambda: top_outliers(POINTS, 6, 10, checkpoint=saved), r"its k \(5, not 6\)"),
        (
            lambda: top_outliers(POINTS, 5, 11, checkpoint=saved),
            "outliers that seek 11, not outliers that seek 12",
        ),
        (lambda: top_outliers(POINTS, 5, 10, metric="cosine", checkpoint=saved), "its metric"),
        (lambda: closest_pairs(POINTS, 10, checkpoint=saved), "its command"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert sorted(saved.iterdir()) == files


def test_only_the_checkpoint_is_removed_from_its_folder(saved):
    (saved / "notes.txt").touch()
    top_outliers(POINTS, 5, 10, checkpoint=saved)
    assert os.listdir(saved) == ["notes.txt"]


def test_a_checkpoint_can_name_no_function(saved):
    with checkpoint._saving(next(saved.glob("job-*"))) as save_value:
        save_value(os.getcwd)
    with pytest.raises(InputError, match="getcwd, which is not data"):
        top_outliers(POINTS, 5, 10, checkpoint=saved)


def test_a_full_disk_under_the_checkpoint_is_named(tmp_path):
    save(tmp_path / "points.h5", np.random.default_rng(0).random(50_000))
    command = "ulimit -f 100; dtolf scores points.h5 -o lof.h5 --checkpoint saved"
    done = run("sh", "-c", command, cwd=tmp_path, status=1)
    assert "cannot write a checkpoint to saved: File too large" in done.stderr


def test_partitions_that_were_saved_under_a_larger_budget_are_refused(tmp_path):
    points, settings = np.random.default_rng(0).random((100_000, 2)), Settings(20)
    find_outliers(*read([points], None, 1, tmp_path), settings, 10)
    (share,) = read([points], None, 1, tmp_path)
    share.job.budget.work = 50 << 20
    with pytest.raises(InputError, match="a partition of this checkpoint needs"):
        find_outliers(share, settings, 10)
