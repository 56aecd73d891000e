"""The kinds of data. Each returns a function from item numbers to (item, column) points."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from data_gen import draws
from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels import libm

Points = Callable[[Ints], Floats]

_TOWNS = 1000
_COUNTRY_SHARE = 0.005
# The north galactic pole's right ascension and declination, and the celestial pole's longitude.
_POLE_RA, _POLE_DEC, _POLE_LONGITUDE = np.radians([192.85948, 27.12825, 122.93192])


class Shape(NamedTuple):
    rows: int
    columns: int
    seed: int
    clusters: int | None = None

    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 2])


def uniform(shape: Shape) -> Points:
    """Evenly spread over the unit cube."""
    rows, columns, seed, _ = shape
    return lambda items: draws.tiled(seed, items, items, rows, columns)[:, :columns]


def clusters(shape: Shape) -> Points:
    """Gaussian clusters of equal size and unequal width."""
    random, count = shape.random(), shape.clusters or 20
    centres, widths = random.random((count, shape.columns)), random.uniform(0.01, 0.05, count)
    return _mixture(shape, np.ones(count), centres, widths)


def towns(shape: Shape) -> Points:
    """Strongly skewed: towns with Zipf sizes and log-normal widths, in nearly empty country."""
    random, count = shape.random(), shape.clusters or _TOWNS
    centres = random.random((count, shape.columns))
    widths = random.lognormal(math.log(1e-3), 1, count)
    in_towns = shape.rows - int(shape.rows * _COUNTRY_SHARE)
    town = _mixture(shape._replace(rows=in_towns), 1 / np.arange(1, count + 1), centres, widths)
    country = uniform(shape._replace(rows=max(shape.rows - in_towns, 1), seed=shape.seed + 1))

    def points(items: Ints) -> Floats:
        values, rural = town(np.minimum(items, in_towns - 1)), items >= in_towns
        values[rural] = country(items[rural] - in_towns)
        return values

    return points


def sky(shape: Shape) -> Points:
    """Stars crowding the galactic plane: ra, dec, the unit vector, and the galactic angles."""
    if not 2 <= shape.columns <= 7:
        raise InputError(f"sky has 2 to 7 columns, not {shape.columns}")

    def points(items: Ints) -> Floats:
        u, v = draws.tiled(shape.seed, items, items, shape.rows, 2).T
        longitude, latitude = 2 * np.pi * u, libm.arcsin(libm.sinh(4 * (2 * v - 1)) / libm.sinh(4))
        turn, across, up = _POLE_LONGITUDE - longitude, libm.cos(latitude), libm.sin(latitude)
        z = libm.sin(_POLE_DEC) * up + libm.cos(_POLE_DEC) * across * libm.cos(turn)
        towards = libm.cos(_POLE_DEC) * up - libm.sin(_POLE_DEC) * across * libm.cos(turn)
        ra = (_POLE_RA + libm.arctan2(across * libm.sin(turn), towards)) % (2 * np.pi)
        dec = libm.arcsin(np.clip(z, -1, 1))
        vector = libm.cos(dec) * libm.cos(ra), libm.cos(dec) * libm.sin(ra), z
        columns = *np.degrees([ra, dec]), *vector, *np.degrees([longitude, latitude])
        return np.column_stack(columns[: shape.columns])

    return points


def vectors(shape: Shape) -> Points:
    """Like embeddings: wide clusters with a decaying spectrum, in a random rotation."""
    random, count = shape.random(), shape.clusters or 100
    centres = random.normal(size=(count, shape.columns))
    mixture = _mixture(shape, np.ones(count), centres, np.full(count, 0.5))
    rotation = np.linalg.qr(random.normal(size=(shape.columns, shape.columns)))[0]
    spectrum = np.array([math.pow(number, -0.5) for number in range(1, shape.columns + 1)])
    return lambda items: (mixture(items) * spectrum) @ rotation


def replicate(original: Floats, rows: int) -> Points:
    """Shifted copies of real points, side by side. Columns alternate between the two directions."""
    columns = original.shape[1]
    copies = -(-rows // len(original))
    per_line = math.isqrt(copies - 1) + 1 if columns > 1 else copies
    direction = np.arange(columns) % 2
    step = np.array([np.ptp(original[:, way::2]) for way in direction])

    def points(items: Ints) -> Floats:
        copy, row = np.divmod(items, len(original))
        shifts = np.column_stack([copy % per_line, copy // per_line])[:, direction]
        return np.asarray(original[row] + shifts * step)

    return points


def _mixture(shape: Shape, weights: Floats, centres: Floats, widths: Floats) -> Points:
    edges = np.round(np.cumsum([0, *weights]) / weights.sum() * shape.rows).astype(np.int64)
    sizes = np.diff(edges)

    def points(items: Ints) -> Floats:
        which = np.searchsorted(edges[1:], items, side="right")
        even = shape.columns + shape.columns % 2
        values = draws.tiled(shape.seed, items, items - edges[which], sizes[which], even)
        return centres[which] + draws.to_normal(values, shape.columns) * widths[which, None]

    return points


# Each kind, and its default column count.
KINDS = {
    kind.__name__: (kind, columns)
    for kind, columns in [(uniform, 2), (clusters, 2), (towns, 2), (sky, 5), (vectors, 256)]
}
