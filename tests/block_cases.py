"""Rankings by distance on blocks of near rows, with every size shrunk so that small inputs do."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import oracle
from numpy.testing import assert_allclose, assert_array_equal
from running import own_part

from dtolf_mpi import top_outliers
from dtolf_mpi.search.blocks import block, dealing, engine, isolated


def clustered(random, is_whole):
    """Clusters, stray rows and copies. Whole numbers tie at nearly every distance."""
    count, columns = int(random.integers(300, 700)), int(random.choice([3, 12, 40]))
    centres = random.normal(0, 12, (int(random.integers(1, 9)), columns))
    spreads = np.where(random.random((count, 1)) < 0.04, 6, 1)
    points = centres[random.integers(len(centres), size=count)]
    points = points + spreads * random.normal(size=points.shape)
    points[random.integers(count, size=30)] = points[random.integers(count, size=30)]
    return points.round() if is_whole else points.astype(random.choice(["f4", "f8"]))


def shrunk(tried):
    stack = ExitStack()
    for module, name, value in [
        (block, "TILE", 32),
        (dealing, "LEAST_ROWS", 2),
        (engine, "_BLOCK_BYTES", 8000),
        (isolated, "FIRST_ROUND", 8),
        (isolated, "_TRIED", tried),
    ]:
        stack.enter_context(patch.object(module, name, value))
    return stack


def check(seed, comm=None):
    random = np.random.default_rng([seed, 21])
    points, k = clustered(random, is_whole=seed % 2), int(random.choice([1, 5, 40]))
    rank_by, top = ["k-distance", "mean-distance"][seed // 2 % 2], int(random.choice([3, 25, 200]))
    squares = np.array([oracle.squared_distances(row, points.astype(float)) for row in points])
    firsts = np.unique((squares == 0).argmax(axis=1))
    others = squares[:, firsts] if rank_by == "k-distance" else squares
    nearest = np.sqrt(np.sort(others[firsts])[:, 1 : k + 1])
    scores = nearest[:, -1] if rank_by == "k-distance" else nearest.mean(axis=1)
    order = np.lexsort((firsts, -scores))[:top]
    # With nothing to be tried, the rounds soon give way to the whole graph.
    with shrunk(tried=[np.inf, np.inf, 0][seed % 3]):
        given = {"rank_by": rank_by, "engine": "blocks", "threads": 1 + seed % 2, "comm": comm}
        found = top_outliers(own_part(points, comm), k, top, **given)
    assert_array_equal(found.row, firsts[order])
    assert_allclose(found.score, scores[order], rtol=1e-14)
