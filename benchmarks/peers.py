"""What users run today, as whole programs: python peers.py JOB PEER INPUT OUTPUT K TOP."""

import sys

import h5py
import numpy as np


def pykdtree(points, k):
    from pykdtree.kdtree import KDTree

    distances, neighbours = KDTree(points).query(points, k + 1)
    return distances[:, 1:], neighbours[:, 1:]


def faiss(points, k):
    from faiss import IndexFlatL2

    points, index = points.astype(np.float32, copy=False), IndexFlatL2(points.shape[1])
    index.add(points)
    squares, neighbours = index.search(points, k + 1)
    return np.sqrt(squares[:, 1:]), neighbours[:, 1:]


def outliers(peer, points, k):
    if peer == "scikit-learn":
        from sklearn.neighbors import LocalOutlierFactor

        return LocalOutlierFactor(k, n_jobs=2).fit(points).negative_outlier_factor_
    distances, neighbours = globals()[peer](points, k)
    k_distance = np.ascontiguousarray(distances[:, -1])
    density = 1 / (np.maximum(distances, k_distance[neighbours]).mean(axis=1) + 1e-10)
    return -density[neighbours].mean(axis=1) / density


def pairs(peer, points, _):
    """Each row's one nearest neighbour, which is less than an exact top list needs."""
    return globals()[peer](points, 1)[0][:, 0]


if __name__ == "__main__":
    job, peer, source, output, k, top = sys.argv[1:]
    with h5py.File(source) as file:
        keys = globals()[job](peer, file["points"][:], int(k))
    rows = np.argpartition(keys, int(top))[: int(top)]
    rows = rows[np.argsort(keys[rows])]
    np.savetxt(output, np.column_stack([rows, np.abs(keys[rows])]), ["%d", "%.17g"], ",")
