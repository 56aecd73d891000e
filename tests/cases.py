"""Seeded inputs in the shapes that break partitioned searches."""

from typing import NamedTuple

import numpy as np


def gaussian(random, rows, columns):
    return random.normal(size=(rows, columns))


def clusters(random, rows, columns):
    which = random.integers(6, size=rows)
    widths = 10.0 ** random.uniform(-4, -0.5, 6)
    return (
        random.random((6, columns))[which] + gaussian(random, rows, columns) * widths[which, None]
    )


def lattice(random, rows, columns):
    side = int(rows ** (1 / columns)) + 2
    return random.integers(side, size=(rows, columns)) * random.choice([1.0, 0.1])


def piles(random, rows, columns):
    points = clusters(random, rows, columns)
    copied = random.random(rows) < 0.6
    points[copied] = points[random.zipf(1.5, copied.sum()) % rows]
    return points


def points_on_faces(random, rows, columns):
    """Values one step apart, so that a cut between two of them lies on one."""
    points = 1 + random.integers(rows if columns == 1 else 12, size=(rows, columns)) * 2.0**-52
    points[::9] = random.normal(1, 1e-14, points[::9].shape)
    return points


def one_very_far_point(random, rows, columns):
    points = clusters(random, rows, columns)
    points[random.integers(rows), random.integers(columns)] = random.choice(
        [1e9, -1e15, 1e17, 1e30]
    )
    return points


def constant_columns(random, rows, columns):
    return np.insert(clusters(random, rows, columns), [0, columns], [7.0, 0.0], axis=1)


def correlated_columns(random, rows, columns):
    points = clusters(random, rows, columns)
    follower = 2 * points[:, :1]
    follower[::50] += random.normal(size=follower[::50].shape)  # rows that break the correlation
    return np.hstack([points, follower])


def offset_1e9(random, rows, columns):
    return clusters(random, rows, columns) + 1e9


def units_1e_12(random, rows, columns):
    return piles(random, rows, columns) * 1e-12


def every_magnitude(random, rows, columns):
    return gaussian(random, rows, columns) * 10.0 ** random.uniform(-60, 60, (rows, 1))


def signed_zeros(random, rows, columns):
    return np.round(gaussian(random, rows, columns) * 4 / columns) * random.choice(
        [-1.0, 1.0], (rows, columns)
    )


def wide(random, rows, columns):
    return clusters(random, rows, 20 * columns)


SHAPES = [
    gaussian, clusters, lattice, piles, points_on_faces, one_very_far_point, constant_columns,
    correlated_columns, offset_1e9, units_1e_12, every_magnitude, signed_zeros, wide,
]  # fmt: skip


class Case(NamedTuple):
    name: str
    points: np.ndarray
    k: int
    top: int
    duplicates: str
    partitions: int  # per rank; more than a small case has rows, so some are tiny or empty


def make_case(seed):
    random = np.random.default_rng(seed)
    shape = SHAPES[seed % len(SHAPES)]
    rows = int(random.choice([5, 30, 200, 500]))
    points = shape(random, rows, int(random.choice([1, 2, 2, 3, 5])))
    if random.random() < 0.3:
        points = points[np.argsort(points[:, 0])]
    points[:2, -1] = points[:, -1].min(), np.nextafter(points[:, -1].max() + 1e-100, np.inf)
    most = len(np.unique(points + 0.0, axis=0)) - 1
    k = min(int(random.choice([1, 2, 3, 6, 20, 100, random.integers(1, 101)])), most)
    duplicates = "count" if random.random() < 0.3 else "distinct"
    top, partitions = int(random.choice([1, 3, 10, 1000])), int(random.choice([1, 2, 3, 7]))
    return Case(f"{shape.__name__}-{seed}", points, k, top, duplicates, partitions)
