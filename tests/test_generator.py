import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from running import load, run
from scipy.spatial import cKDTree

from dtolf_mpi import top_outliers

pytestmark = pytest.mark.slow


@pytest.fixture
def generate(tmp_path):
    def generate(arguments, ranks=None):
        run("dtolf-gen", *arguments.split(), "-o", tmp_path / "made.h5", ranks=ranks)
        return load(tmp_path / "made.h5")

    return generate


@pytest.mark.parametrize(
    ("kind", "columns"),
    [("uniform", 1), ("clusters", 3), ("towns", 2), ("sky", 7), ("vectors", 24)],
)
def test_planted_rows_are_the_top_outliers_and_closest_pairs(kind, columns, generate, tmp_path):
    points = generate(f"{kind} --rows 3001 --columns {columns} --outliers 7 --pairs 4")
    labels, pair = (load(tmp_path / "made.h5", name) for name in ("labels", "pair"))
    assert points.shape == (3001, columns)
    assert set(top_outliers(points, top=7).row) == set(np.flatnonzero(labels))
    ordinary = np.flatnonzero(
        points[:, 0] < points[labels == 1, 0].min() - np.ptp(points[:, 0]) / 10
    )
    distances, nearest = cKDTree(points).query(points[ordinary], 2)
    closest = nearest[np.argsort(distances[:, 1])[:8]]
    assert sorted(pair[closest].tolist()) == [[number] * 2 for number in (1, 1, 2, 2, 3, 3, 4, 4)]


@pytest.mark.parametrize("arguments", ["towns --rows 900000 --outliers 3", "vectors --rows 9000"])
def test_rows_depend_on_the_seed_and_not_on_the_ranks(arguments, generate):
    alone = generate(arguments)
    assert_array_equal(generate(arguments, ranks=3), alone)
    assert not np.isin(generate(f"{arguments} --seed 1")[:100], alone[:100]).any()


def test_both_orders_hold_the_same_rows(generate):
    shuffled, ordered = (
        generate(f"uniform --rows 50001 --order {order}") for order in ("shuffled", "sorted")
    )
    assert_array_equal(np.unique(shuffled, axis=0), np.unique(ordered, axis=0))
    assert np.abs(np.diff(ordered, axis=0)).mean() < 0.1 * np.abs(np.diff(shuffled, axis=0)).mean()
    assert_allclose(np.histogram2d(*shuffled.T, bins=4)[0], 50001 / 16, rtol=0.08)


def test_one_cluster_is_gaussian_noise(generate):
    points = generate("clusters --clusters 1 --columns 3 --rows 100000")
    scaled = (points - points.mean(axis=0)) / points.std()
    assert_allclose(
        (np.abs(points - points.mean(axis=0)) < points.std(axis=0)).mean(axis=0), 0.6827, atol=0.01
    )
    assert_allclose(np.corrcoef(scaled.T), np.eye(3), atol=0.02)


def test_sky_columns_follow_from_the_two_angles(generate):
    ra, dec, *vector, longitude, latitude = generate("sky --rows 20000 --columns 7").T
    assert_allclose(np.degrees(np.arctan2(vector[1], vector[0])) % 360, ra)
    assert_allclose(np.degrees(np.arcsin(vector[2])), dec)
    centre = np.argmin(np.hypot(longitude, latitude))
    assert_allclose([ra[centre], dec[centre]], [266.4, -28.9], atol=2)


def test_replicas_are_shifted_by_the_extent(generate, points, points_file):
    width, height = np.ptp(points, axis=0)
    expected = np.concatenate(
        [points + shift for shift in np.array([[0, 0], [width, 0], [0, height], [width, height]])]
    )
    assert_array_equal(
        generate(f"replicate --source {points_file} --rows 2000 --order sorted"), expected[:2000]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("uniform --rows 0", "at least 1"),
        ("sky --rows 9 --columns 8", "2 to 7 columns"),
        ("towns --rows 9 --outliers 5", "too few"),
        ("replicate --rows 9", "--source"),
        ("replicate --rows 9 --source points.h5", "it is an input"),
    ],
)
def test_bad_arguments(arguments, message, points_file):
    done = run("dtolf-gen", *arguments.split(), "-o", "points.h5", cwd=points_file.parent, status=2)
    assert message in done.stderr
