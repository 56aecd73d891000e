"""Each job as users do it today, and as dtolf's Python calls do it: a whole program for each.

A peer whose name begins with "sorted " puts the rows along a Z curve first, as an expert would. For
pairs, "sorted scipy" is exact. Any other finds each row's one nearest neighbour, which is less than
an exact top list needs. The job `new` scores the second half of the rows among the first.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

import h5py
import numpy as np
from curve import THREADS, on_threads, z_order


def pykdtree(points, metric):
    from pykdtree.kdtree import KDTree

    return KDTree(points).query


def napf(points, metric):
    import napf

    tree = napf.KDT(points, 2, leaf_size=24, nthread=THREADS)

    def search(queries, k):
        squares, neighbours = tree.knn_search(queries, k, THREADS)
        return np.sqrt(squares, out=squares), neighbours

    return search


def scipy(points, metric):
    from scipy.spatial import KDTree

    tree = KDTree(points, balanced_tree=False, boxsize=1 if metric == "periodic" else None)
    power = {"manhattan": 1, "chebyshev": np.inf}.get(metric, 2)
    return lambda queries, k: tree.query(queries, k, p=power, workers=THREADS)


def faiss(points, metric):
    import faiss

    if metric in ("bits", "hamming"):
        index = faiss.IndexBinaryFlat(8 * as_bytes(points, metric).shape[1])
        index.add(as_bytes(points, metric))
        return lambda queries, k: index.search(as_bytes(queries, metric), k)
    kind = {"manhattan": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf}.get(metric)
    index = faiss.IndexFlat(points.shape[1], kind or faiss.METRIC_L2)
    index.add(points)

    def search(queries, k):
        distances, neighbours = index.search(queries, k)
        return distances if kind else np.sqrt(distances), neighbours

    return search


def numkong(points, metric):
    """All pairs in bytes, and the best measured again. It is Euclidean, and may miss some."""
    import numkong

    centre, spare = points.mean(axis=0), -len(points) % 16
    gain = 127 / np.abs(points - centre).max()

    def coded(rows):
        return np.rint((rows - centre) * gain).clip(-127, 127).astype(np.int8)

    codes = np.pad(coded(points), [(0, spare), (0, 0)])
    packed = numkong.dots_pack(codes, dtype="int8")
    halves = np.square(codes, dtype=np.int32).sum(axis=1, dtype=np.int32) // 2
    halves[len(points) :] = 2**30

    def nearest(queries, k):
        # The least values lie in the runs with the least minima, so only those are sorted.
        ranks, wanted = halves - np.asarray(numkong.dots_packed(coded(queries), packed)), k + 6
        runs = ranks.reshape(len(queries), 16, -1).min(axis=1).argpartition(wanted)[:, :wanted]
        rows = (runs[:, :, None] + np.arange(16) * (len(codes) // 16)).reshape(len(queries), -1)
        best = np.take_along_axis(ranks, rows, 1).argpartition(wanted)[:, :wanted]
        rows = np.take_along_axis(rows, best, 1)
        steps = points[rows] - queries[:, None]
        distances = np.sqrt(np.einsum("ijk,ijk->ij", steps, steps))
        order = distances.argsort()[:, :k]
        return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)

    def search(queries, k):
        with ThreadPoolExecutor(THREADS) as pool:
            parts = np.array_split(queries, len(queries) // 64 + 1)
            return map(np.concatenate, zip(*pool.map(nearest, parts, repeat(k)), strict=True))

    return search


def as_bytes(points, metric):
    """Under hamming, each value below 8 sets one bit of a byte."""
    return points.view(np.uint8) if metric == "bits" else np.uint8(1) << points


def as_vectors(points, metric):
    if metric == "haversine":
        east, north = np.radians(points.T)
        points = np.column_stack([np.cos(east), np.sin(east), np.tan(north)])
    if metric in ("cosine", "haversine"):
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
    return points


def by_index(index, job, points, k, metric):
    """Scores in NumPy, from a library's nearest neighbours."""
    points = points.astype(float, copy=False) if index is napf else points
    points, *new = np.array_split(as_vectors(points, metric), 2 if job == "new" else 1)
    search = index(points, metric)
    if job == "pairs":
        return -search(points, 2)[0][:, 1]
    distances, neighbours = (found[:, 1:] for found in search(points, k + 1))
    k_distance = np.ascontiguousarray(distances[:, -1])

    def means_over(neighbours, values, floors=None):
        """In pieces that stay in the cache."""
        means = np.empty(len(neighbours))

        def fill(part):
            taken = values.take(neighbours[part])
            taken = taken if floors is None else np.maximum(taken, floors[part], out=taken)
            means[part] = np.einsum("ij->i", taken) / k

        on_threads(fill, len(means), 80_000 // k + 1)
        return means

    density = own = 1 / (means_over(neighbours, k_distance, distances) + 1e-10)
    if new:
        distances, neighbours = search(new[0], k)
        own = 1 / (means_over(neighbours, k_distance, distances) + 1e-10)
    return means_over(neighbours, density) / own


def by_radius(points, top):
    """A radius that holds `top` steps along the curve holds the closest pairs too."""
    from scipy.spatial import KDTree

    steps = points[1:] - points[:-1]
    radius = np.sqrt(np.partition(np.einsum("ij,ij->i", steps, steps), top)[top]) * 1.000001
    tree = KDTree(points, 32, compact_nodes=False, balanced_tree=False)
    a, b = tree.query_pairs(radius, output_type="ndarray").T
    return -np.linalg.norm(points[a] - points[b], axis=1)


def along_curve(index, job, points, k, top, metric):
    """The values are left in the curve's order, which saves the peer a step."""
    parts = np.array_split(points.astype(float, copy=False), 2 if job == "new" else 1)
    parts = [part.take(z_order(part), axis=0) for part in parts]
    points = np.concatenate(parts) if job == "new" else parts[0]
    if job == "pairs":
        return by_radius(as_vectors(points, metric), top)
    return by_index(index, job, points, k, metric)


def by_estimator(kind, job, points, k, metric):
    estimator = kind(k, metric=metric, novelty=job == "new", n_jobs=THREADS)
    if job != "new":
        return -estimator.fit(points).negative_outlier_factor_
    old, new = np.array_split(points, 2)
    return -estimator.fit(old).score_samples(new)


def by_function(job, points, k, top, metric):
    import dtolf_mpi

    options = {"metric": metric, "threads": THREADS}
    if job == "pairs":
        return -dtolf_mpi.closest_pairs(points, top, **options).distance
    if job == "outliers":
        return dtolf_mpi.top_outliers(points, k, top, **options).lof
    *old, new = np.array_split(points, 2 if job == "new" else 1)
    return dtolf_mpi.lof_scores(new, k, reference=old[0] if old else None, **options)


def solve(contender, job, points, k, top, metric):
    """A number for each row, of which the top list has the largest."""
    if contender == "function":
        return by_function(job, points, k, top, metric)
    if contender.startswith("sorted "):
        return along_curve(globals()[contender.split()[1]], job, points, k, top, metric)
    if contender == "estimator":
        from dtolf_mpi import LocalOutlierFactor
    elif contender == "scikit-learn":
        from sklearn.neighbors import LocalOutlierFactor
    else:
        return by_index(globals()[contender], job, points, k, metric)
    return by_estimator(LocalOutlierFactor, job, points, k, metric)


def read(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["points"][:]
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".csv":
        from pyarrow.csv import read_csv as read_table
    else:
        from pyarrow.parquet import read_table
    return np.column_stack([column.to_numpy() for column in read_table(path).columns])


def top_list(values, top):
    rows = np.argpartition(-values, min(top, len(values) - 1))[:top]
    rows = rows[np.argsort(-values[rows])]
    return np.column_stack([rows, np.abs(values[rows])])


def peak_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = {"contender": str, "job": str, "input": Path, "k": int, "top": int, "metric": str}
    for name, kind in kinds.items():
        parser.add_argument(name, type=kind)
    parser.add_argument("-o", type=Path, help="without it, also print the seconds of one warm call")
    given = parser.parse_args()

    def call(points):
        values = solve(given.contender, given.job, points, given.k, given.top, given.metric)
        return top_list(values, given.top) if given.job in ("outliers", "pairs") else values

    points, seconds = read(given.input), []
    if not given.o:
        call(points[:5000])
        start = time.perf_counter()
        call(points)
        seconds.append(time.perf_counter() - start)
    elif given.job == "scores":
        with h5py.File(given.o.with_suffix(".h5"), "w") as file:
            file["lof"] = call(points)
    else:
        np.savetxt(given.o, call(points), ["%d", "%.17g"], ",")
    print(peak_bytes(), *seconds)


if __name__ == "__main__":
    main()
