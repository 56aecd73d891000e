"""Budgets and scratch files. Property tests on two threads spill everything too; see running.py."""

import json
import re

import numpy as np
import pytest
from cases import make_case, make_pair_case
from running import collect_scores, load, read, run, save, solve, solve_pairs
from test_definition import check
from test_pairs import check_pairs

from dtolf_mpi import InputError, top_outliers
from dtolf_mpi.arguments import parse_memory
from dtolf_mpi.detectors.lof import pipeline
from dtolf_mpi.detectors.lof.boundary import HaloSearch
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.pairs.signatures import bands, join


@pytest.mark.parametrize("seed", range(300, 340))
def test_a_few_halo_points_at_a_time_give_the_definition(seed, monkeypatch):
    monkeypatch.setattr(pipeline, "HaloSearch", lambda how, _: HaloSearch(how, 1))
    case = make_case(seed)._replace(partitions=7)
    check(case, *solve(case))


@pytest.mark.parametrize("seed", range(28))
@pytest.mark.slow
def test_buckets_meet_where_a_band_would_crowd_a_partition(seed, monkeypatch):
    meet = join._Buckets._try_by_band
    monkeypatch.setattr(join._Buckets, "_try_by_band", lambda *given: meet(*given[:-1], 40))
    monkeypatch.setattr(bands, "COMPARISONS_PER_SORT", 8)
    case = make_pair_case(seed)
    check_pairs(case, solve_pairs(case, "boxes"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "shape"),
    [
        ("outliers", (3_000_000, 2)),
        ("scores", (3_000_000, 2)),
        ("pairs --within 3e-4", (3_000_000, 2)),
        ("outliers", (250_000, 5)),
        ("outliers", (12_000, 600)),
        ("neighbours -k 5", (1_500_000, 2)),
        ("neighbours -k 5", (8_000, 600)),
        ("outliers --top 300 --explain", (8_000, 600)),
        ("pairs --metric hamming", (2_000_000, 2)),
    ],
)
def test_the_cap_holds_and_changes_no_byte(command, shape, tmp_path):
    save(tmp_path / "points.h5", np.random.default_rng(0).random(shape).round(8))
    run("dtolf", "partition", "points.h5", "-o", "store.h5", cwd=tmp_path)
    outputs = set()
    for given in ("store.h5", "points.h5", "points.h5 --memory 240M", "store.h5 --memory 240M"):
        options = f"{command} {given} -o out.h5 --stats stats.json --scratch scratch"
        run("dtolf", *options.split(), ranks=2, cwd=tmp_path)
        outputs.add((tmp_path / "out.h5").read_bytes())
        stats = json.loads((tmp_path / "stats.json").read_text())
        assert max(rank["peak_bytes"] for rank in stats["ranks"]) <= stats["budget_bytes"]
    assert stats["budget_bytes"] == 240 << 20
    assert len(outputs) == 1
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["outliers --explain", "scores -k 21 --reference points.h5"])
def test_absurd_cells_stay_under_the_cap(command, tmp_path):
    points = np.random.default_rng(0).random((1_000_000, 2))
    points[::50_000, 0] = 1e30
    save(tmp_path / "points.h5", points)
    name, *options = command.split()
    options += ["-o", "out.h5", "--stats", "stats.json", "--memory", "300M"]
    run("dtolf", name, "points.h5", *options, ranks=2, cwd=tmp_path)
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert max(rank["peak_bytes"] for rank in stats["ranks"]) <= 300 << 20
    assert np.count_nonzero(load(tmp_path / "out.h5", "lof") > 1e29) == 20


def test_a_job_that_cannot_fit_is_told_a_budget_that_does(tmp_path):
    path = save(tmp_path / "points.h5", np.random.default_rng(0).random((4000, 2)))
    command = "dtolf", "outliers", path, "-k", 900, "--memory"
    message = run(*command, "150M", ranks=2, status=2).stderr
    (needed,) = re.findall(r"needs ([0-9]+) MiB of memory a rank, but the budget is 150", message)
    assert len(run(*command, needed, ranks=2).stdout.splitlines()) == 101


def test_new_rows_that_cannot_fit_are_refused_before_the_reference_is_scored():
    new, old = read([np.zeros((9, 2)), np.random.default_rng(0).random((5000, 2))], None, 1)
    new.job.budget.work = 250 << 20
    with pytest.raises(InputError, match="scoring new rows needs"):
        collect_scores(new, Settings(500), old)
    assert "local" not in new.job.monitor.seconds


def test_a_huge_k_is_refused_by_default():
    with pytest.raises(InputError, match=r"needs [0-9,]+ MiB"):
        top_outliers(np.broadcast_to(np.nan, 10**8), k=10**7)  # before any value is read


def test_a_full_scratch_disk_is_named(tmp_path):
    save(tmp_path / "points.h5", np.random.default_rng(0).random((6_000_000, 2)))
    command = "ulimit -f 1000; dtolf pairs points.h5 --memory 400M --scratch spill -o pairs.csv"
    done = run("sh", "-c", command, cwd=tmp_path, status=1)
    assert "cannot spill to spill: File too large; see --scratch" in done.stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["points.h5", "spill"]


def test_sizes():
    sizes = ["500M", "500", "500 MiB", "500mb", "512000K", 500 << 20]
    assert set(map(parse_memory, sizes)) == {500 << 20}
    assert parse_memory("1.5G") == 1536 << 20
    for bad in ("0", "-1G", "much", "5X", "", 0, 1.5):
        with pytest.raises(InputError, match="memory must be"):
            parse_memory(bad)
