"""The estimator beside scikit-learn's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from dtolf_mpi import LocalOutlierFactor, lof_scores
from dtolf_mpi.search.blocks.engine import Blocks

OLD, NEW = np.split(np.random.default_rng(0).normal(size=(500, 2)) / 3, [400])


@pytest.mark.filterwarnings("ignore:n_neighbors")
@parametrize_with_checks([LocalOutlierFactor(), LocalOutlierFactor(novelty=True)])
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
