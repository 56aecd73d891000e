"""LOF straight from its definition. Shares no code with the product."""

import math

import numpy as np


def squared_distances(point, others):
    total = np.zeros(len(others))
    for column in range(others.shape[1]):
        total = total + (others[:, column] - point[column]) ** 2
    return total


def lof(points, k, duplicates="distinct"):
    """Scores and k-distances by brute force, row by row."""
    points = np.asarray(points, np.float64).reshape(len(points), -1) + 0.0
    locations = np.unique(points, axis=0)
    k_distance, neighbours, distances = np.empty(len(points)), [], []
    for row, point in enumerate(points):
        squares = squared_distances(point, points)
        counted = squares if duplicates == "count" else squared_distances(point, locations)
        limit = np.sort(counted)[k]  # place 0 is the row or location itself
        within = np.flatnonzero(squares <= limit)
        neighbours.append(within[within != row])
        distances.append(np.sqrt(squares[neighbours[-1]]))
        k_distance[row] = math.sqrt(limit)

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


def top_rows(points, scores, top, duplicates="distinct"):
    """The rows that a top list must hold, given every score, and their copies."""
    points = np.asarray(points, np.float64).reshape(len(points), -1) + 0.0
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
