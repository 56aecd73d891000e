"""The score of `--rank-by global-distance`."""

import numpy as np
import pytest
from global_cases import check, collect, expected_scores, ranked
from numpy.testing import assert_array_equal
from opening import values_of
from running import on_ranks, read, read_store, write_store_of
from sklearn.metrics import average_precision_score, roc_auc_score

from dtolf_mpi import InputError
from dtolf_mpi.detectors.global_distance import global_distances
from dtolf_mpi.kernels.ranked import as_targets, ranked_distances
from dtolf_mpi.search.neighbours import list_rows
from dtolf_mpi.search.settings import Demand

POINTS = np.random.default_rng(0).normal(size=(1500, 3))


def scored(*inputs):
    return global_distances(read(inputs, None, threads=1))


@pytest.mark.parametrize("seed", range(70))
def test_scores_are_those_of_the_definition(seed):
    check(seed)


@pytest.mark.parametrize(
    "ranks", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 3, 5))]
)
def test_ranks_give_the_same_bits(ranks):
    on_ranks(ranks, "check_global_distances", 100 * ranks, 100 * ranks + 21)


@pytest.mark.parametrize("offset", [0, 1e3, 1e5, 1e6, 1e7, 1e9])
@pytest.mark.parametrize("unit", [1e-46, 1e-43, 1, 1e24, 1e37])
def test_the_margin_covers_the_rounding_of_float32(offset, unit):
    """Far from the origin, or near its limits, float32 puts the distances in another order."""
    points = (POINTS[:400] + offset) * unit
    for rank in (0, 20, 299):
        found = ranked_distances(points, as_targets(points[:300]), rank)
        assert_array_equal(found, ranked(points, points[:300], rank))


def test_many_blocks_of_a_wide_table():
    rows, reference = np.split(np.random.default_rng(0).normal(size=(430, 3000)), [400])
    found = global_distances(read([rows, reference], None, threads=2))
    assert_array_equal(collect(found), expected_scores(rows, reference))


def test_a_store_is_scored_in_row_order(tmp_path):
    rows = read_store(write_store_of(POINTS, tmp_path / "store.h5"))
    assert_array_equal(collect(global_distances([rows])), expected_scores(POINTS))


def test_the_search_finds_the_drawn_row_that_decides_each_score():
    (rows,) = read([POINTS], None, threads=1)
    found = global_distances([rows])
    assert_array_equal(rows.as_array(), POINTS)  # the caller may drain it
    scaled, drawn = map(values_of, found.search.inputs)
    assert_array_equal(scaled[found.drawn], drawn)
    k = found.rank + 1
    tables = list_rows(found.search.engine, found.search.inputs, Demand(k, k), k, np.asarray)
    assert_array_equal(np.concatenate([table[1][:, -1] for _, table in tables]), collect(found))


@pytest.mark.parametrize("is_reference", [False, True])
@pytest.mark.parametrize(
    ("value", "fault"),
    [(np.nan, "NaN"), (-np.inf, "infinite"), (1e308, "too large"), (1e150, "too large")],
)
def test_a_bad_value_is_named_before_any_score(value, fault, is_reference):
    sound = POINTS[:99] * 1e-9  # so that 1e150 is too large only once it is scaled
    bad = sound.copy()
    bad[70, 1] = value
    with pytest.raises(InputError, match=f"column 1, row 70: .*{fault}"):
        scored(*([sound, bad] if is_reference else [bad, sound]))


def test_a_reference_must_have_as_many_columns():
    with pytest.raises(InputError, match=r"has 3 columns, but .* has 2"):
        scored(POINTS, POINTS[:, :2])


def test_drawn_rows_that_exceed_the_budget_are_refused():
    (rows,) = read([np.zeros((1000, 2000), np.uint8)], None, threads=1)
    rows.job.budget.work = 50 * 2**20
    with pytest.raises(InputError, match="see --memory"):
        global_distances([rows])


@pytest.mark.slow
def test_it_detects_better_than_isolation_forest_on_adbench(outside_data):
    """The forest has a mean ROC AUC of 0.801 there, and an average precision of 0.456."""
    results = []
    for path in outside_data.glob("data/adbench/*.npz"):
        with np.load(path) as file:
            labels, scores = file["y"], collect(scored(file["X"]))
        results.append([roc_auc_score(labels, scores), average_precision_score(labels, scores)])
    assert (np.mean(results, axis=0) > [0.836, 0.456]).all()
