"""Seeded inputs in the shapes that break partitioned searches."""

from typing import NamedTuple

import numpy as np
import oracle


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
    metric: str = "euclidean"


def twins(random, rows, columns):
    """float32 vectors, half of them one step from another."""
    points = gaussian(random, rows, 12 * columns).astype(np.float32)
    points[1::2] = points[: rows // 2]
    changed = random.random(points[1::2].shape) < 0.1
    points[1::2][changed] = np.nextafter(points[1::2][changed], np.float32(9))
    return points


def offset_1e7(random, rows, columns):
    """Half of the rows are offset, so that no centre suits both halves."""
    return wide(random, rows, columns) + 1e7 * (random.random((rows, 1)) < 0.5)


def pixels(random, rows, columns):
    return np.clip(wide(random, rows, columns) * 300, 0, 255).astype(np.uint8)


def near_copies(random, rows, columns):
    """Small integers in families, with a few columns changed."""
    columns = int(random.choice([1, 3, 8, 9, 40, 100]))
    dtype = random.choice(["u1", "i2", "u8", "i8"])
    words = random.integers(256, size=(rows // 3 + 1, columns * 8), dtype=np.uint8).view(dtype)[
        :, :columns
    ]
    points = words[random.integers(len(words), size=rows)] >> int(random.choice([0, 0, 6]))
    for _ in range(3):
        cells = np.arange(rows), random.integers(columns, size=rows)
        points[cells] ^= (1 << random.integers(7, size=rows)).astype(dtype) * (
            random.random(rows) < 0.7
        )
    return points


def without_zero_rows(points):
    points[~points.any(axis=1)] = 1
    return points


def make_case(seed):
    random = np.random.default_rng(seed)
    shapes = [*SHAPES, twins, offset_1e7, pixels]
    shape = shapes[seed % len(shapes)]
    rows = int(random.choice([5, 30, 200, 500]))
    points = shape(random, rows, int(random.choice([1, 2, 2, 3, 5])))
    if random.random() < 0.3:
        points = points[np.argsort(points[:, 0])]
    metric = "cosine" if random.random() < 0.25 and points.shape[1] > 1 else "euclidean"
    points[:2, -2:] = np.eye(2)[:, -points.shape[1] :] if metric == "cosine" else points[:2, -2:]
    if metric == "cosine":
        without_zero_rows(points)
    elif (points == points[0]).all():
        points[0] += 1
    most = len(np.unique(oracle.as_vectors(points, metric), axis=0)) - 1
    k = min(int(random.choice([1, 2, 3, 6, 20, 100, random.integers(1, 101)])), most)
    duplicates = "count" if random.random() < 0.3 else "distinct"
    top, partitions = int(random.choice([1, 3, 10, 1000])), int(random.choice([1, 2, 3, 7]))
    return Case(f"{shape.__name__}-{seed}", points, k, top, duplicates, partitions, metric)


class PairCase(NamedTuple):
    name: str
    inputs: list
    options: dict
    partitions: int


def make_pair_case(seed):
    random = np.random.default_rng([seed, 1])
    metric = ["euclidean", "cosine", "hamming", "bits", "lsh", "euclidean", "bits"][seed % 7]
    points = make_case(seed).points
    options = {"metric": metric, "distinct": random.random() < 0.3}
    if metric == "bits" or (metric == "hamming" and random.random() < 0.6):
        points = near_copies(random, len(points), 0)
    elif metric == "cosine":
        without_zero_rows(points)
    elif metric == "lsh":
        spread = np.abs(points.astype(float) - points[0]).max() + np.abs(points).max() * 1e-9
        width = spread * random.choice([0.003, 0.1, 3])
        options |= {"hashes": int(random.choice([1, 7, 33])), "width": width, "seed": seed}
    inputs = [points]
    if random.random() < 0.4:
        inputs = np.split(points, [random.choice([1, len(points) // 2, len(points) - 1])])
    if random.random() < 0.35:  # exactly a pair's distance
        distances = oracle.pairs(inputs, top=2000, **options)["distance"]
        options["within"] = random.choice(distances) if len(distances) else 1.0
    if "within" not in options or random.random() < 0.3:
        options["top"] = int(random.choice([1, 5, 60, 900, 10**6 if len(points) < 300 else 5000]))
    return PairCase(f"{metric}-{seed}", inputs, options, int(random.choice([1, 2, 3, 7])))
