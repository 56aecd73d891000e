"""The peers of joins.py, each a whole program: join_peers.py PEER RADIUS OUTPUT INPUT..."""

import sys
from pathlib import Path

import h5py
import numpy as np
from contenders import peak_bytes, read


def scipy(radius, points, box=None):
    """Each row's connected group."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import cKDTree

    a, b = cKDTree(points, boxsize=box).query_pairs(radius, output_type="ndarray").T
    graph = coo_array((np.ones(len(a), bool), (a, b)), (len(points), len(points)))
    return {"group": csgraph.connected_components(graph, directed=False)[1]}


def periodic_scipy(radius, points):
    return scipy(radius, points, box=1)


def astropy(arcseconds, first, second):
    from astropy.coordinates import SkyCoord

    a, b = (SkyCoord(*sky.T, unit="deg") for sky in (first, second))
    rows, angles, _ = a.match_to_catalog_sky(b)
    return {"row_b": np.where(angles.arcsec <= arcseconds, rows, -1), "distance": angles.arcsec}


def sorted_pykdtree(arcseconds, first, second):
    """Both skies in the order of a Z curve, and a search that ends at the radius."""
    from concurrent.futures import ThreadPoolExecutor

    from curve import z_order
    from pykdtree.kdtree import KDTree

    def on_sphere(sky):
        order = z_order(sky)
        east, north = np.radians(sky.take(order, axis=0).T)
        across = np.cos(north)
        return order, np.column_stack([across * np.cos(east), across * np.sin(east), np.sin(north)])

    with ThreadPoolExecutor(2) as pool:
        (order_a, a), (order_b, b) = pool.map(on_sphere, [first, second])
    chord = 2 * np.sin(np.radians(arcseconds / 3600) / 2)
    chords, places = KDTree(b, 32).query(a, distance_upper_bound=chord)
    rows, distances, found = np.full(len(a), -1), np.full(len(a), np.nan), places < len(b)
    rows[order_a[found]] = order_b[places[found]]
    distances[order_a[found]] = 3600 * np.degrees(2 * np.arcsin(chords[found] / 2))
    return {"row_b": rows, "distance": distances}


def main(peer, radius, output, *sources):
    columns = globals()[peer](float(radius), *(read(Path(source)) for source in sources))
    with h5py.File(output, "w") as file:
        file.update(columns)
    print(peak_bytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
