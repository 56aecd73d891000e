"""What users run today, as whole programs: python peers.py PEER INPUT OUTPUT K TOP."""

import sys

import h5py
import numpy as np


def scikit_learn(points, k):
    from sklearn.neighbors import LocalOutlierFactor

    return -LocalOutlierFactor(k, n_jobs=2).fit(points).negative_outlier_factor_


def pykdtree(points, k):
    from pykdtree.kdtree import KDTree

    distances, neighbours = KDTree(points).query(points, k + 1)
    return lof_in_numpy(distances[:, 1:], neighbours[:, 1:])


def lof_in_numpy(distances, neighbours):
    k_distance = np.ascontiguousarray(distances[:, -1])
    density = 1 / (np.maximum(distances, k_distance[neighbours]).mean(axis=1) + 1e-10)
    return density[neighbours].mean(axis=1) / density


if __name__ == "__main__":
    peer, source, output, k, top = sys.argv[1:]
    with h5py.File(source) as file:
        scores = globals()[peer.replace("-", "_")](file["points"][:], int(k))
    rows = np.argpartition(-scores, int(top))[: int(top)]
    rows = rows[np.argsort(-scores[rows])]
    np.savetxt(
        output, np.column_stack([rows, scores[rows]]), ["%d", "%.17g"], ",", header="row,lof"
    )
