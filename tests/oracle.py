"""LOF and closest pairs straight from their definitions. Shares no code with the product."""

import math

import numpy as np


def squared_distances(point, others):
    total = np.zeros(len(others))
    for column in range(others.shape[1]):
        total = total + (others[:, column] - point[column]) ** 2
    return total


def as_vectors(points, metric):
    points = np.asarray(points, np.float64).reshape(len(points), -1) + 0.0
    if metric == "cosine":
        points = points / np.abs(points).max(axis=1, keepdims=True)
        points = points / np.sqrt(squared_distances(np.zeros(points.shape[1]), points))[:, None]
    return points


def reported(squares, metric):
    return squares / 2 if metric == "cosine" else np.sqrt(squares)


def lof(points, k, duplicates="distinct", metric="euclidean"):
    """Scores and k-distances by brute force, row by row."""
    points = as_vectors(points, metric)
    locations = np.unique(points, axis=0)
    k_distance, neighbours, distances = np.empty(len(points)), [], []
    for row, point in enumerate(points):
        squares = squared_distances(point, points)
        counted = squares if duplicates == "count" else squared_distances(point, locations)
        limit = np.sort(counted)[k]  # place 0 is the row or location itself
        within = np.flatnonzero(squares <= limit)
        neighbours.append(within[within != row])
        distances.append(reported(squares[neighbours[-1]], metric))
        k_distance[row] = reported(limit, metric)

    def mean(values):
        return math.fsum(values) / len(values)

    reach = np.array(
        [mean(np.maximum(k_distance[n], d)) for n, d in zip(neighbours, distances, strict=True)]
    )
    with np.errstate(divide="ignore"):
        density = 1 / reach
    scores = [
        mean(density[n]) / own if own < np.inf else 1.0
        for n, own in zip(neighbours, density, strict=True)
    ]
    return np.array(scores), k_distance


def top_rows(points, scores, top, duplicates="distinct", metric="euclidean"):
    """The rows that a top list must hold, given every score, and their copies."""
    points = as_vectors(points, metric)
    _, first, location, copies = np.unique(points, True, True, True, axis=0)
    rows = np.arange(len(points)) if duplicates == "count" else first
    rows = rows[np.lexsort((rows, -scores[rows]))][:top]
    return rows, copies[location.ravel()[rows]]


def lof_by_tree(points, k):
    """The default rule for large inputs. scipy's tree only proposes candidates."""
    from scipy.spatial import cKDTree

    locations, location, copies = np.unique(
        np.asarray(points, np.float64) + 0.0, axis=0, return_inverse=True, return_counts=True
    )
    tree, limits, edges = cKDTree(locations), np.empty(len(locations)), []
    for batch in np.array_split(np.arange(len(locations)), len(locations) // 500_000 + 1):
        wanted = k + 3
        while len(batch):
            wanted = min(wanted, len(locations))
            _, found = tree.query(locations[batch], wanted, workers=-1)
            squares = np.zeros(found.shape)
            for column in locations.T:
                squares = squares + (column[found] - column[batch, None]) ** 2
            limit = np.sort(squares, axis=1)[:, k]
            whole = (squares.max(axis=1) > limit * (1 + 1e-9)) | (wanted == len(locations))
            limits[batch[whole]] = limit[whole]
            a, b = np.nonzero((squares <= limit[:, None]) & whole[:, None])
            edges.append((batch[a], found[a, b], squares[a, b]))
            batch, wanted = batch[~whole], 4 * wanted
    p, q, squares = map(np.concatenate, zip(*edges, strict=True))
    weights = copies[q] - (p == q)
    rows = np.bincount(p, weights)
    density = rows / np.bincount(p, weights * np.sqrt(np.maximum(limits[q], squares)))
    return (np.bincount(p, weights * density[q]) / rows / density)[location.ravel()]


def signatures(points, hashes, width, seed):
    random = np.random.default_rng(seed)
    a, b = random.standard_normal((hashes, points.shape[1])), random.uniform(0, width, hashes)
    products = np.zeros((len(points), hashes))
    for column in range(points.shape[1]):
        products = products + points[:, column, None].astype(np.float64) * a[:, column]
    return np.floor((products + b) / width)


def pairs(inputs, top=None, within=None, metric="euclidean", distinct=False, **lsh):
    """Every pair by brute force, sorted and then cut."""
    if metric == "bits":
        forms = [
            np.unpackbits(np.ascontiguousarray(points).view(np.uint8), axis=1) for points in inputs
        ]
    elif metric == "hamming":
        forms = inputs
    else:
        forms = [signatures(x, **lsh) if lsh else as_vectors(x, metric) for x in inputs]
    is_vector = metric in ("euclidean", "cosine")
    keys = np.array(
        [
            squared_distances(x, forms[-1]) if is_vector else (x != forms[-1]).sum(axis=1)
            for x in forms[0]
        ]
    )
    wanted = (
        np.ones(keys.shape, bool) if len(inputs) == 2 else np.triu(np.ones(keys.shape, bool), 1)
    )
    if distinct:
        first = [np.isin(np.arange(len(x)), np.unique(x + 0, True, axis=0)[1]) for x in forms]
        wanted &= first[0][:, None] & first[-1] & (keys > 0)
    distances = (
        reported(keys, metric)
        if is_vector
        else keys / (1 if metric == "bits" else forms[0].shape[1])
    )
    a, b = np.nonzero(wanted & (distances <= (np.inf if within is None else within)))
    order = np.argsort(keys[a, b], kind="stable")[:top]
    a, b = a[order], b[order]
    table = {"row_a": a, "row_b": b, "distance": distances[a, b]}
    if lsh:
        steps = inputs[0][a].astype(np.float64) - inputs[-1][b]
        table["euclidean"] = np.sqrt(squared_distances(np.zeros(steps.shape[1]), steps))
    return table
