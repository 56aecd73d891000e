"""The strongest peers on few columns: a library's tree, over rows sorted along a Z curve."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

THREADS = int(os.getenv("OMP_NUM_THREADS", 2))


def z_order(points):
    """The order of rows on a Z curve, in which a tree library is several times faster."""
    row_bits, columns = len(points).bit_length(), points.shape[1]
    bits = min((64 - row_bits) // columns, row_bits, 20)
    values, spread = np.arange(1 << bits, dtype=np.uint64), np.zeros(1 << bits, np.uint64)
    for bit in range(bits):
        spread |= (values >> bit & 1) << (columns * bit + row_bits)
    low, keys = [column.min() for column in points.T], np.arange(len(points), dtype=np.uint64)
    scale = ((1 << bits) - 1) / max(np.ptp(column) for column in points.T)

    def add_cells(part):
        for column in range(columns):
            cells = ((points[part, column] - low[column]) * scale).astype(np.int32)
            keys[part] |= spread.take(cells) << column

    on_threads(add_cells, len(points), 65536)
    keys.sort()
    return (keys & (1 << row_bits) - 1).view(np.int64)


def on_threads(task, rows, step):
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(task, (slice(start, start + step) for start in range(0, rows, step))))


def search_in_order(points, k):
    """The order, and in that order each row's squares and neighbours, beginning with itself."""
    import napf

    order = z_order(points)
    ordered = points.take(order, axis=0)
    return order, *napf.KDT(ordered, 2, leaf_size=24, nthread=2).knn_search(ordered, k + 1, 2)


def sorted_napf(points, k):
    order, squares, found = search_in_order(points, k)
    neighbour, distance = np.empty((len(points), k), np.int64), np.empty((len(points), k))

    def put_back(part):
        neighbour[order[part]] = order.take(found[part, 1:])
        distance[order[part]] = np.sqrt(squares[part, 1:])

    on_threads(put_back, len(points), 4096)
    return neighbour, distance


def mean_distances(points, k):
    (order, squares, _), means = search_in_order(points, k), np.empty(len(points))

    def put_back(part):
        means[order[part]] = np.einsum("ij->i", np.sqrt(squares[part])) / k

    on_threads(put_back, len(points), 4096)
    return means
