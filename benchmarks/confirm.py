"""Scores of a few rows of a 2-D file too large to load, computed from their surroundings alone.

It shares no code with dtolf, and assumes no copies or ties.
"""

import h5py
import numpy as np
from scipy.spatial import cKDTree

CELLS, STEP = 2**14, 2**16


def points_around(points, centres, radii):
    """In one pass, all points within each radius of its centre, and some others."""
    low = (centres - radii[:, None]).min(axis=0)
    scale = (CELLS - 3) / ((centres + radii[:, None]).max(axis=0) - low)

    def cells(values):
        return np.clip((values - low) * scale + 1, 0, CELLS - 1).astype(np.int32)

    wanted = np.zeros((CELLS, CELLS), bool)
    corners = (cells(centres + side * radii[:, None]) for side in (-1, 1))
    for first, last in zip(*corners, strict=True):
        wanted[first[0] : last[0] + 1, first[1] : last[1] + 1] = True
    blocks = (points[start : start + STEP] for start in range(0, len(points), STEP))
    return np.concatenate([block[wanted[tuple(cells(block).T)]] for block in blocks])


def scores_of(path, rows, k, k_distances):
    """`k_distances` only say how far to look at first; one that is too small fails."""
    with h5py.File(path) as file:
        points = file["points"]
        centres = np.array([points[row] for row in rows])
        queries, radii = centres, k_distances * (1 + 1e-9)
        for _ in range(3):  # the rows, their neighbours, and theirs
            tree = cKDTree(points_around(points, queries, radii))
            distances, neighbours = tree.query(queries, k + 1)
            assert (distances[:, -1] <= radii).all()
            queries = tree.data[np.unique(neighbours)]
            radii = tree.query(queries, k + 1)[0][:, -1] * (1 + 1e-9)

    def density(of):
        distances, neighbours = (found[..., 1:] for found in tree.query(of, k + 1))
        theirs = tree.query(tree.data[neighbours], k + 1)[0][..., -1]
        return 1 / np.maximum(distances, theirs).mean(axis=-1)

    neighbours = tree.query(centres, k + 1)[1][:, 1:]
    return density(tree.data[neighbours]).mean(axis=1) / density(centres)
