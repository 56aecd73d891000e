"""The estimator beside scikit-learn's."""

import inspect
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import oracle_options
import pandas as pd
import pytest
from neighbour_cases import first_rows
from numpy.testing import assert_allclose, assert_array_equal
from running import run
from scipy import sparse
from sklearn import neighbors
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from dtolf_mpi import KNeighborsTransformer, LocalOutlierFactor, lof_scores, nearest_neighbours
from dtolf_mpi.search.blocks.engine import Blocks

OLD, NEW = np.split(np.random.default_rng(0).normal(size=(500, 2)) / 3, [400])


@pytest.mark.filterwarnings("ignore:n_neighbors")
@parametrize_with_checks(
    [LocalOutlierFactor(), LocalOutlierFactor(novelty=True), KNeighborsTransformer()]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [{}, {"p": 1}, {"metric": "chebyshev"}, {"metric": "haversine"}, {"contamination": 0.1}],
)
def test_tie_free_data_gives_what_scikit_learn_gives(options):
    ours, theirs = (
        kind(7, novelty=True, **options).fit(OLD)
        for kind in (LocalOutlierFactor, neighbors.LocalOutlierFactor)
    )
    for name in ("negative_outlier_factor_", "offset_", "n_neighbors_", "n_samples_fit_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7)
    assert ours.effective_metric_ == theirs.effective_metric_
    assert_allclose(ours.score_samples(NEW), theirs.score_samples(NEW), rtol=1e-7)
    assert_array_equal(ours.predict(NEW), theirs.predict(NEW))
    for queries in (None, NEW):
        assert_allclose(ours.kneighbors(queries, 3), theirs.kneighbors(queries, 3), rtol=1e-7)
    assert_array_equal(ours.kneighbors_graph().toarray(), theirs.kneighbors_graph().toarray())


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine"])
def test_wide_rows_give_what_scikit_learn_gives(metric):
    old, new = np.split(np.random.default_rng(1).normal(size=(1500, 80)), [1200])
    ours, theirs = (
        kind(7, novelty=True, metric=metric).fit(old)
        for kind in (LocalOutlierFactor, neighbors.LocalOutlierFactor)
    )
    assert isinstance(ours._fitted.own_search(), Blocks)  # or the tree would be tested again
    ours = pickle.loads(pickle.dumps(ours))
    assert_allclose(ours.score_samples(new), theirs.score_samples(new), rtol=1e-7)
    assert_allclose(ours.kneighbors(new, 3), theirs.kneighbors(new, 3), rtol=1e-7)


def test_pipelines_clones_and_pickles():
    pipeline = clone(make_pipeline(StandardScaler(), LocalOutlierFactor(5, novelty=True)))
    restored = pickle.loads(pickle.dumps(pipeline.fit(OLD)))
    assert_array_equal(restored.predict([[0, 0], [9, 9]]), [1, -1])
    assert_array_equal(restored.decision_function(NEW), pipeline.decision_function(NEW))


def test_copies_get_ordinary_scores_and_too_few_locations_lower_k():
    points = np.array([0, 0, 0, 0, 1, 3, 4, 20])[:, None]
    detector = LocalOutlierFactor(2)
    assert_array_equal(detector.fit_predict(points), [1] * 7 + [-1])
    assert detector.kneighbors(return_distance=False)[:4].tolist() == [
        [1, 2],
        [0, 2],
        [0, 1],
        [0, 1],
    ]
    with pytest.warns(UserWarning, match="set to 4"):
        assert LocalOutlierFactor(6).fit(points).n_neighbors_ == 4


def test_equal_rows_and_a_float32_pole_are_fitted():
    with pytest.warns(UserWarning, match="n_neighbors"):
        assert_array_equal(LocalOutlierFactor().fit_predict(np.ones((30, 2))), 1)
    places = np.vstack([OLD / 9, [np.pi / 2, 0]]).astype(np.float32)
    assert LocalOutlierFactor(metric="haversine").fit_predict(places)[-1] == -1


def test_seen_rows_score_as_in_scikit_learn_and_as_rows_right_beside_them():
    points = np.random.default_rng(0).normal(size=(300, 3))
    theirs = neighbors.LocalOutlierFactor(5, novelty=True).fit(points).score_samples(points)
    ours = LocalOutlierFactor(5, novelty=True).fit(points)
    for new in (points, points + 1e-12):
        assert_allclose(ours.score_samples(new), theirs, rtol=1e-8)
        assert_allclose(lof_scores(new, 5, reference=points), -theirs, rtol=1e-8)


@pytest.mark.slow
def test_scikit_learns_own_tests(tmp_path):
    modules = [
        f"sklearn.neighbors.tests.test_{name}" for name in ("lof", "graph", "neighbors_pipeline")
    ]
    options = "-p", "in_place_of_scikit_learn", "-p", "no:cacheprovider", "-rf", "--pyargs"
    env = {"PYTHONPATH": str(Path(__file__).parent)}
    said = run(sys.executable, "-m", "pytest", *options, *modules, env=env, cwd=tmp_path, status=1)
    assert set(re.findall(r"^FAILED \S*::(\w+)", said.stdout, re.MULTILINE)) == {
        "test_lof",  # it reads a private attribute
        "test_lof_error_n_neighbors_too_large",  # it matches the wording of messages
        "test_n_neighbors_attribute",  # two of its rows are copies, and count as one here
        "test_lof_values",  # for a copy of a fitted row, it keeps one of two neighbours that tie
        "test_lof_duplicate_samples",  # copies get ordinary scores here, and so no warning
    }
    assert int(re.findall(r"(\d+) passed", said.stdout)[-1]) > 80


def test_no_private_name_of_scikit_learn_is_used():
    theirs = {*dir(neighbors.LocalOutlierFactor().fit(OLD)), *dir(neighbors.KNeighborsTransformer)}
    source = "".join(
        path.read_text() for path in Path(inspect.getfile(LocalOutlierFactor)).parent.glob("*.py")
    )
    assert not theirs & set(re.findall(r"\.(_[a-z]\w*)", source))
    assert not re.findall(r"sklearn\S*\._|from sklearn\S* import .*\b_", source)


def city_block(a, b):
    return np.abs(a - b).sum()


@pytest.mark.parametrize(
    "options",
    [
        {"p": 3},
        {"metric": "minkowski", "metric_params": {"w": np.array([1.0, 4.0])}},
        {"metric": "canberra"},
        {"metric": "mahalanobis", "metric_params": {"VI": np.array([[2.0, 1], [1, 3]])}},
        {"metric": city_block},
        {"metric": "nan_euclidean"},
    ],
)
def test_metrics_that_we_lack_give_what_scikit_learn_gives(options):
    ours, theirs = (
        kind(7, novelty=True, **options).fit(OLD[:150])
        for kind in (LocalOutlierFactor, neighbors.LocalOutlierFactor)
    )
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_, rtol=1e-7)
    assert_allclose(ours.score_samples(NEW), theirs.score_samples(NEW), rtol=1e-7)
    for queries in (None, NEW):
        assert_allclose(ours.kneighbors(queries, 3), theirs.kneighbors(queries, 3), rtol=1e-7)
    assert ours.effective_metric_ == theirs.effective_metric_
    assert ours.effective_metric_params_.keys() == theirs.effective_metric_params_.keys()


@pytest.mark.parametrize("duplicates", ["distinct", "count"])
@pytest.mark.parametrize("way", ["callable", "precomputed"])
def test_ties_copies_and_crowds_follow_our_rule_under_any_metric(way, duplicates):
    old, new = np.split(np.random.default_rng(2).integers(9, size=(160, 2)) * 1.0, [130])
    old[3, 0], new[3, 1] = 2.0**60, -(2.0**60)
    truth = oracle_options.Truth(old, 4, duplicates, metric="manhattan")
    to_old = oracle_options.table(new, old, old, metric="manhattan")[1]
    metric, fitted, asked = city_block, old, new
    if way == "precomputed":
        metric, fitted, asked = way, truth.distances, to_old
    ours = LocalOutlierFactor(4, metric=metric, novelty=True, duplicates=duplicates).fit(fitted)
    assert_allclose(-ours.negative_outlier_factor_, truth.lof, rtol=1e-12)
    assert_allclose(-ours.score_samples(asked), truth.of_new(new), rtol=1e-12)
    assert_array_equal(ours.kneighbors(asked)[1], first_rows(to_old, to_old, 4)[0])
    expected = first_rows(truth.keys, truth.keys, 4, skips_own=True)
    assert_array_equal(ours.kneighbors(), expected[::-1])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_rows_stay_sparse_and_give_the_bits_of_dense_ones(metric):
    random = np.random.default_rng(3)
    dense = (random.random((260, 300)) < 0.02) * random.integers(1, 4, (260, 300)) / 3
    dense[np.arange(260), random.integers(300, size=260)], dense[10:14] = 1, dense[0] + 1
    columns = np.sort(random.choice(2**18, 300, replace=False))
    narrow = sparse.csr_matrix(dense)
    wide = sparse.csr_matrix((narrow.data, columns[narrow.indices], narrow.indptr), (260, 2**18))
    expected = LocalOutlierFactor(5, metric=metric, novelty=True).fit(dense[:200])
    found = clone(expected).fit(wide[:200])
    assert_array_equal(found.negative_outlier_factor_, expected.negative_outlier_factor_)
    assert_array_equal(found.score_samples(wide[200:]), expected.score_samples(dense[200:]))
    assert_array_equal(found.kneighbors(), expected.kneighbors())
    assert len(pickle.dumps(found)) < 10**6


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_zero_rows_are_at_cosine_distance_1_from_all(form):
    old, new = np.abs(OLD[:90]), np.vstack([np.abs(NEW[:5]), [0, 0]])
    with_zeros = np.vstack([old, np.zeros((2, 2))])
    for fitted in (old, with_zeros):
        ours, theirs = (
            kind(5, metric="cosine", novelty=True).fit(form(fitted))
            for kind in (LocalOutlierFactor, neighbors.LocalOutlierFactor)
        )
        for queries in (None, form(new)):
            assert_allclose(ours.kneighbors(queries)[0], theirs.kneighbors(queries)[0], atol=1e-14)
        found, expected = (each.negative_outlier_factor_ for each in (ours, theirs))
        assert_allclose(found[:90], expected[:90], rtol=1e-3)  # theirs adds 1e-10 to each reach
        assert ours.score_samples(form(new))[-1] < -100
    assert (found[90:] < -100).all()


def test_haversine_heeds_names_and_goes_over_the_poles():
    expected = neighbors.LocalOutlierFactor(metric="haversine").fit(OLD * 9)
    frame = pd.DataFrame(OLD[:, ::-1] * 9, columns=["lon", "lat"])
    found = LocalOutlierFactor(metric="haversine").fit(frame)
    assert_allclose(found.negative_outlier_factor_, expected.negative_outlier_factor_, rtol=1e-7)


def test_a_tie_at_the_cut_is_told():
    points = np.array([-9.0, -1, 0, 1, 9, -0.5, 0.5, -0.25, 0.25, 0.125, -0.125])[:, None]
    with pytest.warns(UserWarning, match="2 samples tie at the contamination cut, so 0 are"):
        LocalOutlierFactor(2, contamination=0.1).fit(points)
    assert (LocalOutlierFactor(2, contamination=0.15).fit_predict(points) == -1).sum() == 2


def test_parameters_that_are_set_after_fitting_count():
    fitted = LocalOutlierFactor(7).fit(OLD).set_params(n_neighbors=3, novelty=True)
    assert fitted.kneighbors()[1].shape == (400, 3)
    expected = LocalOutlierFactor(7, novelty=True).fit(OLD)
    assert_array_equal(fitted.score_samples(NEW), expected.score_samples(NEW))


@pytest.mark.parametrize("columns", [2, 9])
def test_a_fit_by_a_job_gives_the_functions_bits(columns):
    old, new = np.split(np.random.default_rng(4).integers(200, size=(10_000, columns)), [9_000])
    fitted = LocalOutlierFactor(novelty=True).fit(old)
    assert_array_equal(-fitted.negative_outlier_factor_, lof_scores(old))
    assert_array_equal(-fitted.score_samples(new), lof_scores(new, reference=old))
    assert_array_equal(-fitted.score_samples(new[:1]), lof_scores(new[:1], reference=old))
    assert_array_equal(fitted.kneighbors()[1], nearest_neighbours(old).neighbour)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_transformer_gives_scikit_learns_graph(mode):
    ours, theirs = KNeighborsTransformer(mode=mode), neighbors.KNeighborsTransformer(mode=mode)
    for method, rows in (("fit_transform", OLD), ("transform", NEW)):
        found, expected = (getattr(each, method)(rows) for each in (ours, theirs))
        assert (type(found), found.shape) == (type(expected), expected.shape)
        assert_array_equal(found.indices, expected.indices)
        assert_allclose(found.data, expected.data)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


def test_the_transformers_graph_feeds_dbscan_and_the_estimator():
    graph = KNeighborsTransformer(n_neighbors=40)
    clusters = make_pipeline(graph, DBSCAN(0.05, metric="precomputed")).fit_predict(OLD)
    assert_array_equal(clusters, DBSCAN(0.05).fit_predict(OLD))
    with_copies = np.vstack([OLD, OLD[:30]])
    on_graph = make_pipeline(graph, LocalOutlierFactor(9, metric="precomputed", novelty=True))
    expected = lof_scores(NEW, 9, reference=with_copies)
    assert_allclose(-on_graph.fit(with_copies).score_samples(NEW), expected, rtol=1e-12)


def test_unlike_rows_at_distance_0_are_no_copies():
    rows = np.array([[0, 0], [0, np.nan], [0, 100], [1, 1], [2, 3], [3, 1.5]])
    kinds = LocalOutlierFactor, neighbors.LocalOutlierFactor
    ours, theirs = (kind(3, metric="nan_euclidean").fit(rows) for kind in kinds)
    assert_allclose(ours.kneighbors()[0], theirs.kneighbors()[0], atol=1e-12)
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_, rtol=1e-7)


def test_a_graph_with_no_diagonal_or_with_a_pile():
    graph = neighbors.kneighbors_graph(OLD, 9, mode="distance")
    found = LocalOutlierFactor(5, metric="precomputed").fit(graph).negative_outlier_factor_
    assert_allclose(-found, lof_scores(OLD, 5), rtol=1e-12)
    graph = KNeighborsTransformer(n_neighbors=9).fit_transform(np.vstack([OLD, np.zeros((30, 2))]))
    assert (
        LocalOutlierFactor(9, metric="precomputed").fit(graph).negative_outlier_factor_.min() > -9
    )


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_the_caller_may_change_the_rows_after_fitting(metric):
    rows = OLD.copy()
    fitted = LocalOutlierFactor(metric=metric).fit(rows)
    expected, rows[:] = fitted.kneighbors(), 0
    assert_array_equal(fitted.kneighbors(), expected)


def test_a_metric_that_is_no_distance():
    flags, kinds = OLD[:40] > 0, (KNeighborsTransformer, neighbors.KNeighborsTransformer)
    ours, theirs = (kind(metric="russellrao").fit_transform(flags) for kind in kinds)
    assert_array_equal(ours.data, theirs.data)
    with pytest.raises(ValueError, match="negative distance"):
        LocalOutlierFactor(metric=lambda a, b: -a @ b).fit(OLD[:40])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "haversine"])
@pytest.mark.parametrize("rows", [200, 2000])
def test_bytes_give_the_bits_of_the_same_values_as_floats(metric, rows):
    """The new rows have fractions and negative values, which the fitted type cannot hold."""
    random, columns = np.random.default_rng(0), 2 if metric == "haversine" else 40
    old, new = random.integers(1, 256, (2, rows, columns), dtype=np.uint8)
    ours, plain = (
        LocalOutlierFactor(5, metric=metric, novelty=True).fit(x) for x in (old, old.astype(float))
    )
    assert_array_equal(ours.negative_outlier_factor_, plain.negative_outlier_factor_)
    for queries in (new, new - 20.25):
        assert_array_equal(ours.score_samples(queries), plain.score_samples(queries.astype(float)))
        assert_array_equal(ours.kneighbors(queries), plain.kneighbors(queries.astype(float)))


def test_bytes_that_a_sparse_matrix_stores_twice_add_up():
    rows = sparse.csr_matrix((np.uint8([200, 100, 50]), [0, 0, 0], [0, 2, 3]), (2, 1))
    distances, _ = KNeighborsTransformer(n_neighbors=1).fit(rows).kneighbors([[0.0]], 2)
    assert distances.tolist() == [[50, 300]]
