"""The scores are those of the definition, however the rows are partitioned."""

import numpy as np
import oracle
import pytest
from cases import Case, make_case
from numpy.testing import assert_allclose, assert_array_equal
from running import solve

from dtolf_mpi import lof_scores, top_outliers
from dtolf_mpi.search.blocks import block, dealing

PILE = [0, 0, 0, 0, 1, 3, 4, 20]
LINE = [1.067901, 1.067901, 1.013393, 0.8730159, 1.013393, 1.067901, 1.067901]


def alone(case):
    return lof_scores(
        case.points,
        case.k,
        duplicates=case.duplicates,
        metric=case.metric,
        engine="boxes",
        threads=1,
    )


def check(case, scores, outliers):
    expected, k_distance = oracle.lof(case.points, case.k, case.duplicates, case.metric)
    assert_allclose(scores, expected, rtol=1e-12, err_msg=case.name)
    rows, copies = oracle.top_rows(case.points, scores, case.top, case.duplicates, case.metric)
    assert_array_equal(outliers.row, rows, case.name)
    assert_array_equal(outliers.lof, scores[rows], case.name)
    assert_array_equal(outliers.copies, copies, case.name)
    assert_array_equal(outliers.k_distance, k_distance[rows], case.name)
    assert_array_equal(outliers.coordinates, case.points[rows], case.name)


@pytest.mark.parametrize(
    ("points", "k", "duplicates", "expected"),
    [
        (range(1, 8), 3, "distinct", LINE),
        (range(1, 8), 3, "count", LINE),
        (PILE, 2, "distinct", [1.024] * 5 + [0.9464286, 0.9464286, 6.6]),
        (PILE, 2, "count", [1, 1, 1, 1, np.inf, 1.75, 1.75, 6.6]),
    ],
)
def test_worked_values(points, k, duplicates, expected):
    assert_allclose(lof_scores(list(points), k, duplicates=duplicates), expected, rtol=5e-7)
    assert_allclose(oracle.lof(list(points), k, duplicates)[0], expected, rtol=5e-7)


@pytest.mark.parametrize("seed", range(260))
def test_any_partitioning_gives_the_definition_and_the_same_bits(seed):
    case = make_case(seed)
    scores, outliers = solve(case._replace(partitions=2 * case.partitions), threads=1 + seed % 3)
    check(case, scores, outliers)
    assert_array_equal(scores, alone(case))


@pytest.mark.parametrize("seed", range(300, 428))
def test_blocks_give_the_definition_and_the_same_bits(seed, monkeypatch, either_filter):
    monkeypatch.setattr(block, "TILE", [512, 32][seed % 2])
    monkeypatch.setattr(dealing, "LEAST_ROWS", [2, 2, 10**6][seed % 3])
    case = make_case(seed)
    scores, outliers = solve(case, threads=1 + seed % 3, engine="blocks")
    check(case, scores, outliers)
    assert_array_equal(scores, alone(case))


def test_a_far_row_or_a_tight_clump_takes_no_quadratic_time():
    """Their keys all tie. Sorting them out one at a time would take hours."""
    points = np.random.default_rng(5).random((300_000, 2))
    points[0], points[1:50_000] = 1e9, 0.5 + points[1:50_000] * 1e-10
    found = top_outliers(points, k=3, top=1)
    assert found.row == [0]
    assert found.k_distance == np.sqrt(np.sort(oracle.squared_distances(points[0], points))[3])


@pytest.mark.parametrize("duplicates", ["distinct", "count"])
def test_a_pile_too_large_to_move_is_listed_and_scored(duplicates):
    points = np.random.default_rng(1).normal(size=(900, 2))
    points[100::2] = 9.0
    case = Case("pile", points, 4, 700, duplicates, 4)
    check(case, *solve(case))


def test_a_million_copies_lose_no_digits():
    scores = lof_scores(np.repeat([0.0, 0.1, 0.7], [10**6, 1, 1]), k=1)
    assert_allclose(scores[[0, -2, -1]], [1, 1, (0.7 - 0.1) / 0.1], rtol=1e-14)


def test_the_textbook_rule_needs_k_rows_and_not_k_locations():
    assert_array_equal(lof_scores([5, 5, 5, 7, 7, 7], k=2, duplicates="count"), np.ones(6))


def test_reordering_rows_changes_no_score(points):
    order = np.random.default_rng(2).permutation(len(points))
    assert_array_equal(lof_scores(points[order]), lof_scores(points)[order])


def test_top_takes_a_share_and_rounds_up(points):
    assert [len(top_outliers(points, top=top)) for top in ("1%", "0.0001%", "100%", 10**30)] == [
        6,
        1,
        600,
        600,
    ]


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "f4", ">f8", np.longdouble, object])
def test_any_real_dtype_and_memory_order(dtype):
    points = np.random.default_rng(3).integers(200, size=(300, 3))
    converted = np.asfortranarray(points.astype(dtype))
    converted.flags.writeable = False
    assert_array_equal(lof_scores(converted, 5), lof_scores(points.astype(float), 5))


def test_the_callers_array_is_left_alone(points):
    before = points.copy()
    top_outliers(points)
    assert_array_equal(points, before)


def test_the_tree_reference_agrees_with_brute_force():
    points = np.random.default_rng(4).integers(30, size=(800, 2))
    assert_allclose(oracle.lof_by_tree(points, 5), oracle.lof(points, 5)[0], rtol=1e-13)
