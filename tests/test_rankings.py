"""The rankings, thresholds, kept rows and groups."""

import numpy as np
import pandas as pd
import pytest
import ranking_cases
from numpy.testing import assert_allclose, assert_array_equal
from opening import command, printed
from running import on_ranks
from scipy.spatial import KDTree

from dtolf_mpi import InputError, outlier_scores, top_outliers
from dtolf_mpi.detectors import results

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(size=(600, 2)), columns=["x", "y"]).assign(
    kind=RANDOM.integers(7, size=600)
)


@pytest.mark.parametrize("seed", range(48))
def test_rankings_equal_a_loop_over_the_oracle(seed):
    ranking_cases.check(seed)


@pytest.mark.parametrize("ranks", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 5))])
def test_rankings_on_ranks(ranks):
    on_ranks(ranks, "rankings", 100 * ranks, 12)


@pytest.mark.parametrize("scale", ["standard", "robust", "minmax"])
def test_a_group_gets_the_bits_that_it_would_get_alone(scale):
    scores = outlier_scores(FRAME, by="kind", scale=scale)
    for _, group in FRAME.groupby("kind"):
        assert_array_equal(scores[group.index], outlier_scores(group[["x", "y"]], scale=scale))


def test_values_too_large_for_a_bundle_give_the_same_scores():
    huge = FRAME.assign(x=FRAME.x * 2.0**505, y=FRAME.y * 2.0**505)
    assert_array_equal(outlier_scores(huge, by="kind"), outlier_scores(FRAME, by="kind"))


def test_keys_match_by_value_across_formats(tmp_path):
    FRAME.assign(kind=FRAME.kind + 0.0).to_csv(tmp_path / "old.csv", index=False)
    scores = outlier_scores(FRAME, by="kind", reference=tmp_path / "old.csv")
    assert_array_equal(scores, outlier_scores(FRAME, by="kind", reference=FRAME))
    assert not np.isnan(scores).any()


def test_a_null_key_is_a_missing_value_but_namibia_is_not(tmp_path):
    names = np.array(["NA", "ZA", ""])[np.where(np.arange(600) == 5, 2, FRAME.kind % 2)]
    FRAME.assign(kind=names).to_csv(path := tmp_path / "in.csv", index=False)
    with pytest.raises(InputError, match=r"row 5.*: the key 'kind' is missing; give missing"):
        outlier_scores(path, by="kind")
    scores = outlier_scores(path, by="kind", missing="drop")
    assert np.flatnonzero(np.isnan(scores)).tolist() == [5]


@pytest.mark.parametrize("word", ["NaN", "-9999.0", "9.96921e+36"])
def test_a_key_in_text_is_missing_where_a_number_would_be(word, tmp_path):
    names = np.where(np.arange(600) == 5, word, "1.0")
    FRAME.assign(kind=names).to_csv(path := tmp_path / "in.csv", index=False)
    scores = outlier_scores(path, by="kind", missing="drop", missing_values=-9999)
    assert np.flatnonzero(np.isnan(scores)).tolist() == [5]


@pytest.mark.parametrize("step", ["1D", "1h", "250ms"])
def test_instants_match_in_any_unit_and_format(step, tmp_path):
    frame = FRAME.assign(kind=pd.Timestamp("2020-01-01") + FRAME.kind * pd.Timedelta(step))
    frame.astype({"kind": "datetime64[ms]"}).to_parquet(tmp_path / "old.parquet")
    frame.to_csv(tmp_path / "old.csv", index=False)
    for name in ("old.parquet", "old.csv"):
        scores = outlier_scores(frame, by="kind", reference=tmp_path / name)
        assert_array_equal(scores, outlier_scores(FRAME, by="kind", reference=FRAME))


@pytest.mark.parametrize("rank_by", ["lof", "global-distance"])
def test_integers_that_round_alike_are_copies(rank_by, tmp_path):
    points = np.array([*range(60), 2**60, 2**60 + 1])[:, None]
    found = top_outliers(points, top=1, rank_by=rank_by, kept=tmp_path / "kept.npy")
    assert found.copies.tolist() == [2]
    assert_array_equal(np.load(tmp_path / "kept.npy"), points[:60])


def test_groups_without_a_score_are_counted(caplog):
    frame = FRAME.assign(kind=np.minimum(np.arange(600) // 2, 4))
    assert np.isnan(outlier_scores(frame, by="kind")).sum() == 8
    assert "4 of the groups have fewer than 3 locations" in caplog.text


def test_a_share_counts_the_rows_of_all_groups():
    assert len(top_outliers(FRAME, top="1%", by="kind")) == 6


def test_a_long_list_comes_in_blocks(tmp_path, monkeypatch):
    points = RANDOM.normal(size=(3000, 2)).round(1)
    np.save(path := tmp_path / "in.npy", points)
    monkeypatch.setattr(results, "_MERGING", 10**9)  # so that few records are held at once
    monkeypatch.setattr("dtolf_mpi.spill.budget.Budget.set_aside", lambda *_: None)
    outputs = "-o", tmp_path / "out.csv", "--kept", tmp_path / "kept.npy"
    command("outliers", path, "--above", 1, "--scale", "minmax", *outputs)
    scores, listed = outlier_scores(points, scale="minmax"), pd.read_csv(tmp_path / "out.csv")
    assert len(listed) > 600 and listed.lof.is_monotonic_decreasing
    assert listed.copies.sum() == (scores > 1).sum()
    assert_array_equal(listed[["x0", "x1"]], points[listed.row])
    assert_array_equal(np.load(tmp_path / "kept.npy"), points[scores <= 1])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--by nothing", "has no column 'nothing'"),
        ("--kept kept.csv", "by above or top"),
        ("--above nan", "above must be a finite number"),
        ("--rank-by global-distance -k 5", "takes no k"),
        ("--rank-by global-distance --metric cosine", "takes no metric"),
        ("--rank-by global-distance --scale robust", "takes no scale"),
        ("--top 3 --kept in.csv", "it is an input"),
    ],
)
def test_bad_options_are_named(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME[["x", "y"]].to_csv("in.csv", index=False)
    assert message in printed("outliers", "in.csv", *words.split())


@pytest.mark.parametrize("has_reference", [False, True])
def test_k_distance_needs_k_other_locations(has_reference):
    points = np.arange(40.0) % 3
    with pytest.raises(InputError, match="at least 6 distinct locations, but the input has 3"):
        outlier_scores(points, 5, rank_by="k-distance", reference=points if has_reference else None)


@pytest.mark.parametrize("rank_by", ["k-distance", "mean-distance"])
@pytest.mark.parametrize("k", [1, 4])
def test_skipping_dense_points_keeps_every_tie(rank_by, k):
    """On a lattice with holes, many points lie exactly at the threshold."""
    points = np.unique(np.random.default_rng(k).integers(70, size=(3000, 2)), axis=0)
    points = np.random.default_rng(0).permutation(points)
    nearest = KDTree(points).query(points, k + 1)[0][:, 1:]
    scores = nearest[:, -1] if rank_by == "k-distance" else nearest.mean(axis=1)
    for top in (3, 30):
        found = top_outliers(points, k, top, rank_by=rank_by, threads=1)
        assert_array_equal(found.row, np.argsort(-scores, kind="stable")[:top])
    above = found.score[-1] * (1 - 1e-12)
    found = top_outliers(points, k, above=above, rank_by=rank_by, threads=1)
    assert sorted(found.row) == np.flatnonzero(scores > above).tolist()


def test_no_neighbour_is_of_another_group():
    """Each group has two far ends, and a neighbour of its own at one of them."""
    frame = pd.DataFrame({"x": [-1, 0.9, 1] * 4, "kind": np.arange(12) // 3})
    scores = outlier_scores(frame, 1, rank_by="k-distance", by="kind", columns="x")
    assert_allclose(scores, [1.9, 0.1, 0.1] * 4)
