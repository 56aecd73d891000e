"""Real ranks, under mpiexec."""

import json
import pickle
import sys

import numpy as np
import pytest
from cases import make_case, make_pair_case
from numpy.testing import assert_array_equal
from running import ON_RANKS, on_ranks, run, save
from test_definition import alone, check
from test_pairs import check_pairs

RANKS = [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 5))]


@pytest.mark.parametrize("ranks", RANKS)
def test_ranks_give_the_definition_and_the_same_bits(ranks, tmp_path):
    count = 26 if ranks == 5 else 52  # ranks beyond the cores are slow
    on_ranks(ranks, "solve_cases", 100 * ranks, 100 * ranks + count, tmp_path / "answers")
    answers = pickle.loads((tmp_path / "answers").read_bytes())
    assert len(answers) == count
    for seed, (scores, outliers) in answers.items():
        case = make_case(seed)
        check(case, scores, outliers)
        assert_array_equal(scores, alone(case))


@pytest.mark.parametrize("ranks", RANKS)
def test_ranks_list_the_pairs_of_brute_force_in_both_engines(ranks, tmp_path):
    on_ranks(ranks, "solve_pair_cases", 1000 * ranks, 1000 * ranks + 28, tmp_path / "answers")
    answers = pickle.loads((tmp_path / "answers").read_bytes())
    assert len(answers) == 28
    for seed, by_engine in answers.items():
        check_pairs(make_pair_case(seed), *by_engine)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_each_pair_of_blocks_meets_once(ranks):
    assert on_ranks(ranks, "each_pair_of_blocks_meets_once", status=None).returncode == 0


@pytest.mark.parametrize(
    "function",
    [
        "public_functions",
        "the_callers_messages_are_left_alone",
        "errors_reach_every_rank",
        "long_and_many_reductions",
        "bounded_rounds",
    ],
)
def test_on_three_ranks(function):
    assert on_ranks(3, function, status=None).returncode == 0


def test_an_unexpected_error_on_one_rank_ends_the_job(points_file, tmp_path):
    output = tmp_path / "top.csv"
    command = sys.executable, ON_RANKS, "crash_one_rank", "outliers", points_file, "-o", output
    done = run(*command, ranks=3, status=1, timeout=60)
    assert "ZeroDivisionError" in done.stderr
    assert not output.exists()


def stats_of(tmp_path, path, ranks):
    options = "-k", 6, "--threads", 1, "--stats", tmp_path / "stats.json"
    run("dtolf", "outliers", path, *options, ranks=ranks)
    return json.loads((tmp_path / "stats.json").read_text())


def test_skewed_rows_are_balanced_pruned_and_eliminated(tmp_path):
    run("dtolf-gen", "towns", "--rows", 400_000, "--order", "sorted", "-o", tmp_path / "towns.h5")
    stats = stats_of(tmp_path, tmp_path / "towns.h5", 3)
    assert stats["rows"] == 400_000
    assert max(rank["rows"] for rank in stats["ranks"]) < 1.1 * 400_000 / 3
    assert min(rank["partitions"] for rank in stats["ranks"]) >= 2
    assert min(stats["pruned_by_cell"], stats["pruned_by_point"]) > 10_000
    assert stats["eliminated"] > 0.9 * 400_000
    assert 0 < stats["sent"] <= 0.03 * 400_000
    assert stats["phases"]["exchange"]["bytes"] < stats["phases"]["partition"]["bytes"] / 10


@pytest.mark.slow
def test_32_ranks_are_balanced_and_change_nothing(tmp_path):
    run("dtolf-gen", "towns", "--rows", 500_000, "-o", "towns.h5", cwd=tmp_path)
    run("dtolf", "partition", "towns.h5", "-o", "store.h5", cwd=tmp_path)
    alone = run("dtolf", "outliers", "towns.h5", cwd=tmp_path).stdout
    for name in ("towns.h5", "store.h5"):
        command = "dtolf", "outliers", name, "--stats", "stats.json"
        assert run(*command, ranks=32, cwd=tmp_path).stdout == alone
        ranks = json.loads((tmp_path / "stats.json").read_text())["ranks"]
        assert max(rank["rows"] for rank in ranks) <= 1.2 * 500_000 / 32


def test_a_large_pile_is_merged_before_it_moves(tmp_path):
    points = np.random.default_rng(0).normal(size=(100_000, 2))
    points[np.arange(100_000) % 10 > 0] = 0.5
    stats = stats_of(tmp_path, save(tmp_path / "pile.h5", points), 2)
    assert stats["rows"] == 100_000
    assert max(rank["rows_held"] for rank in stats["ranks"]) < 6000
