"""The peers of rankings.py, each a whole program: ranking_peers.py PEER INPUT OUTPUT

An output in HDF5 gets every row's score, and any other the top 100.
"""

import sys
from pathlib import Path

import h5py
import numpy as np
from contenders import THREADS, peak_bytes, read, top_list

K = 20


def isolation_forest(points):
    from joblib import parallel_config
    from sklearn.ensemble import IsolationForest

    forest = IsolationForest(n_jobs=THREADS, random_state=0).fit(points)
    with parallel_config("threading", n_jobs=THREADS):  # scoring ignores the forest's n_jobs
        return -forest.score_samples(points)


def sorted_napf(points):
    from curve import mean_distances

    return mean_distances(points, K)


def scikit_learn_loop(table):
    """The first column is the group."""
    from sklearn.neighbors import LocalOutlierFactor

    order, scores = np.argsort(table[:, 0], kind="stable"), np.empty(len(table))
    for rows in np.split(order, np.flatnonzero(np.diff(table[order, 0])) + 1):
        scores[rows] = -LocalOutlierFactor(K).fit(table[rows, 1:]).negative_outlier_factor_
    return scores


def main(peer, source, output):
    scores = globals()[peer](read(Path(source)))
    if output.endswith(".h5"):
        with h5py.File(output, "w") as file:
            file["score"] = scores
    else:
        np.savetxt(output, top_list(scores, 100), ["%d", "%.17g"], ",")
    print(peak_bytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
