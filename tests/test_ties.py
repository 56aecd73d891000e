"""Huge neighbourhoods are scored without their lists, and tiny values count as 0."""

import numpy as np
import option_cases
import oracle
import oracle_options
import pytest
from cases import make_case
from numpy.testing import assert_allclose, assert_array_equal
from running import collect_scores, on_ranks, read, solve, with_shortest_lists, write_store_of
from test_definition import alone, check

from dtolf_mpi import closest_pairs, lof_scores, nearest_neighbours, top_outliers
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.store import manifest

RANDOM = np.random.default_rng(0)
FAR = RANDOM.random((900, 2)) + 1e30 * (RANDOM.random((900, 2)) < 0.004)
ONE_HOT = np.hstack([np.eye(200)[RANDOM.integers(200, size=500)] for _ in range(2)])


@pytest.mark.parametrize("seed", range(400, 448))
def test_a_sweep_gives_the_bits_of_a_list(seed, either_filter):
    case = make_case(seed)
    with with_shortest_lists():
        scores, outliers = solve(case, None, 1 + seed // 16 % 2, "boxes" if seed % 3 else "blocks")
    check(case, scores, outliers)
    assert_array_equal(scores, alone(case))


@pytest.mark.parametrize("seed", range(200, 224))
def test_sweeps_serve_every_option_and_new_rows(seed, either_filter):
    with with_shortest_lists():
        swept = option_cases.check(seed)
    for found, listed in zip(swept, option_cases.check(seed), strict=True):
        assert_array_equal(found, listed)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.slow
def test_sweeps_on_ranks(ranks):
    assert on_ranks(ranks, "check_sweeps", 24 * ranks, 24 * ranks + 8).returncode == 0


@pytest.mark.parametrize("engine", ["boxes", "blocks"])
@pytest.mark.parametrize("points", [FAR, ONE_HOT, ONE_HOT / 3], ids=["far", "whole", "thirds"])
def test_real_crowds_give_the_definition(points, engine):
    old, new = points[100:], points[:100] + 1e30 * (np.arange(100) == 5)[:, None]
    truth = oracle_options.Truth(old, 20, "distinct", metric="euclidean")
    assert truth.near.sum(axis=1).max() > 300
    settings = Settings(20, metric=Metric(), engine=engine)
    assert_allclose(collect_scores(*read([old], None, 1, partitions=3), settings), truth.lof, 1e-12)
    assert_allclose(lof_scores(new, reference=old, engine=engine), truth.of_new(new), 1e-12)


def test_a_far_row_beside_more_points_than_a_leaf_has_room_for():
    points = np.vstack([np.random.default_rng(1).random((9000, 2)), [[1e30, 0], [3e7, 0]]])
    assert_allclose(lof_scores(points, 3), oracle.lof_by_tree(points, 3), rtol=1e-12)


@pytest.mark.parametrize("engine", ["boxes", "blocks"])
def test_tiny_values_count_as_zero(engine, tmp_path, monkeypatch):
    """As the probabilities of a confident classifier are."""
    random = np.random.default_rng(2)
    points = np.where(
        random.random((400, 3)) < 0.5, 1.0, 10.0 ** random.uniform(-300, -120, (400, 3))
    )
    points *= random.choice([-1, 1], points.shape)
    points[:2] = [2.0**-460, 0, 0], [2.0**-460 + 2.0**-512, 0, 0]  # the nearest that two can be
    flushed = np.where(np.abs(points) < 2.0**-460, 0, points)
    told = write_store_of(points, tmp_path / "told.h5")
    arrays = manifest.Manifest.arrays  # a store of format 1 does not say whether it has any
    monkeypatch.setattr(manifest.Manifest, "arrays", lambda own: arrays(own._replace(has_tiny=[])))
    untold, scores = write_store_of(points, tmp_path / "untold.h5"), oracle.lof(flushed, 3)[0]
    monkeypatch.undo()
    for source in (points, told, untold):
        assert_allclose(lof_scores(source, 3, engine=engine), scores, rtol=1e-12)
    top = top_outliers(points, 3, 400, engine=engine)
    assert_array_equal(top.coordinates, points[top.row])
    assert_array_equal(top.lof, np.sort(top.lof)[::-1])
    pairs = closest_pairs(points, 20, distinct=True, engine=engine)
    assert_array_equal(pairs.distance, oracle.pairs([flushed], 20, distinct=True)["distance"])
    assert nearest_neighbours(points, 1, engine=engine).distance[0, 0] == 2.0**-512
    new = lof_scores([[1e-200, 0, 0]], 3, reference=points, engine=engine)
    assert new == lof_scores([[0, 0, 0]], 3, reference=flushed, engine=engine)
