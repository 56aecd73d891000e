"""Metrics, scaling, several k, new rows and explanations."""

import logging
import pickle

import numpy as np
import option_cases
import oracle
import pandas as pd
import pytest
from cases import offset_1e7, pixels, twins
from numpy.testing import assert_allclose, assert_array_equal
from running import find_outliers, metric_of, on_ranks, read

from dtolf_mpi import InputError, closest_pairs, lof_scores, top_outliers
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels.lists import NO_MEMBERS, UNBOUNDED
from dtolf_mpi.search.blocks.block import Block
from dtolf_mpi.search.blocks.block_pair import BlockPair
from dtolf_mpi.search.blocks.filters import Float32Filter
from dtolf_mpi.search.blocks.projection import Projection

CLOUD = np.random.default_rng(0).normal(size=(300, 2))


def test_far_new_rows_keep_few_edges_in_a_block_pair():
    """From so far, float32 cannot tell any two of their distances apart."""
    old, new = np.split(np.random.default_rng(0).normal(size=(6500, 8)), [6000])
    new[:, 0] = 1e7
    filter = Float32Filter(Projection.around(old))
    (queries, _), (targets, _) = Block.of(filter, new), Block.of(filter, old)
    heaps = np.full((500, 3), UNBOUNDED), None
    edges, _ = BlockPair(filter, queries, targets).edges(heaps, 6000, (NO_MEMBERS, NO_MEMBERS))
    assert len(edges.queries) < 30_000
    truth = np.argsort(oracle.squared_distances(queries.points[0], targets.points))[:3]
    assert set(truth) <= set(edges.others[edges.queries == 0])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
def test_wide_rows_of_any_dtype_give_the_same_bits_in_both_engines(metric, seed):
    points = [pixels, twins, offset_1e7][seed](np.random.default_rng(seed), 300, 2)
    scores = (lof_scores(points, 5, metric=metric, engine=each) for each in ("boxes", "blocks"))
    assert_array_equal(*scores)


@pytest.mark.parametrize("seed", range(96))
def test_options_equal_their_oracle(seed, either_filter):
    option_cases.check(seed)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.slow
def test_options_give_the_same_bits_on_ranks(ranks, tmp_path):
    on_ranks(ranks, "check_options", 24 * ranks, 24 * ranks + 12, tmp_path / "answers")
    for seed, answers in pickle.loads((tmp_path / "answers").read_bytes()).items():
        for found, alone in zip(answers, option_cases.check(seed), strict=True):
            assert_array_equal(found, alone)


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "manhattan"},
        {"metric": "chebyshev"},
        {"metric": "haversine", "order": "lat,lon"},
        {"periodic": (180.0, 360.0)},
    ],
)
def test_most_rows_are_eliminated_and_no_score_changes(options):
    points = np.random.default_rng(0).random((200_000, 2)) * [170, 360] - [85, 180]
    (share,) = read([points], None, 1, partitions=4)
    cut = find_outliers(share, Settings(4, metric=metric_of(2, **options)), 5000)
    assert share.job.monitor.counts["eliminated"] > 0.85 * len(points)
    whole = find_outliers(
        *read([points], None, 1, partitions=1),
        Settings(4, metric=metric_of(2, **options)),
        5000,
    )
    assert_array_equal([cut.row, cut.lof], [whole.row, whole.lof])


@pytest.mark.parametrize("names", [("Lat", "lng"), ("decimalLongitude", "pickup_latitude")])
def test_named_angles_give_metres_across_the_date_line_and_the_pole(names):
    places = np.array([[0, 179.5], [0, -179.5], [89, 0], [89, 180], [-90, 10], [-90, 77]])
    frame = pd.DataFrame(places if names[0] == "Lat" else places[:, ::-1], columns=names)
    pairs = closest_pairs(frame, 3).to_pandas()
    assert pairs[["row_a", "row_b"]].to_numpy().tolist() == [[4, 5], [0, 1], [2, 3]]
    assert_allclose(pairs["distance"], np.radians([0, 1, 2]) * 6_371_008.8)


def test_an_explanation_names_the_column_that_sets_a_row_apart():
    frame = pd.DataFrame(np.vstack([CLOUD, [0, -40]]), columns=["width", "lof"])
    table = top_outliers(frame, [5, 10], 1, explain=True).to_pandas()
    assert list(table)[:4] == ["row", "lof", "lof_k5", "lof_k10"]
    assert table.loc[300, ["row", "set_apart_by", "input_lof"]].tolist() == [
        300,
        "lof low 100%",
        -40,
    ]


def test_a_dominant_column_is_named_unless_it_is_scaled(caplog):
    frame = pd.DataFrame(CLOUD * [1, 500], columns=["metres", "grams"])
    with caplog.at_level(logging.INFO):
        lof_scores(frame, scale="robust")
        assert "range of" not in caplog.text
        lof_scores(frame)
    assert "the range of grams" in caplog.text


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (CLOUD, {"metric": "haversine"}, "give order='lat,lon', or order='lon,lat'"),
        (CLOUD * 90, {"order": "lon,lat"}, r"column 1, row \d+: the latitude .* beyond 90"),
        (CLOUD[:, :1], {"order": "lon,lat"}, "two columns"),
        (pd.DataFrame(CLOUD, columns=["lat", "lon"]), {"order": "lon,lat"}, "contradicts"),
        (CLOUD, {"periodic": [1, 2, 3]}, "3 periods for 2"),
        (CLOUD, {"periodic": 0}, "above 0"),
        (CLOUD, {"periodic": 1, "metric": "cosine"}, "not with cosine"),
        (CLOUD, {"periodic": 1, "scale": "robust"}, "one or the other"),
        (CLOUD, {"periodic": 9, "engine": "blocks"}, "knows no periodic"),
        (CLOUD, {"resolution": 1e-320}, "too small"),
        (CLOUD, {"k": []}, "1 to 16 values"),
        (CLOUD, {"reference": CLOUD[:, :1]}, "the 1 columns x0, but points has 2"),
    ],
)
def test_bad_options(points, options, message):
    with pytest.raises(InputError, match=message):
        lof_scores(points, **options)


def test_snapping_keeps_the_poles_and_the_seams_whole():
    places = [[-90, 3], [-90, 77], [10, 180], [10, -180], [20, 179.999999], [20, -179.999999]]
    assert not closest_pairs(places, 3, order="lat,lon", resolution=1e-5).distance.any()
    line = [0.3, 10.3, 1e-3, 9.999]
    assert not closest_pairs(line, 2, periodic=10, resolution=0.1).distance.any()


def test_the_names_of_a_reference_decide_the_metric():
    frame = pd.DataFrame(CLOUD * [2, 40] + [70, 0], columns=["lat", "lon"])
    new = frame[:9] + 0.1
    assert_array_equal(
        lof_scores(new.to_numpy(), reference=frame), lof_scores(new, reference=frame)
    )
