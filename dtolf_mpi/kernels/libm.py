"""The C library's elementary functions, on arrays of any shape.

NumPy's own pick a vector routine by processor, such as SVML under AVX-512, and those round
differently. So every value that may be written comes from here. Roots, `radians` and arithmetic
are exactly rounded everywhere, and need no stand-in.
"""

import math

import numpy as np

from dtolf_mpi.arrays import Floats
from dtolf_mpi.kernels.jit import kernel

_SIN, _COS, _ARCSIN, _SINH, _LOG = range(5)
_RADIANS = math.pi / 180


def sin(values: Floats | float) -> Floats:
    return _mapped(_SIN, values)


def cos(values: Floats | float) -> Floats:
    return _mapped(_COS, values)


def arcsin(values: Floats | float) -> Floats:
    return _mapped(_ARCSIN, values)


def sinh(values: Floats | float) -> Floats:
    return _mapped(_SINH, values)


def log(values: Floats | float) -> Floats:
    return _mapped(_LOG, values)


def arctan2(y: Floats, x: Floats) -> Floats:
    """Both arrays have the same shape."""
    angles = np.array(y, np.float64, order="C")
    _apply_arctan2(angles.reshape(-1), np.array(x, np.float64, order="C").reshape(angles.size))
    return angles


def _mapped(function: int, values: Floats | float) -> Floats:
    """Working on a flat copy lets one compiled signature serve every caller."""
    results = np.array(values, np.float64, order="C")
    _apply(function, results.reshape(-1))
    return results


@kernel
def _apply(function: int, values: Floats) -> None:
    for place in range(len(values)):
        value = values[place]
        if function == _SIN:
            values[place] = math.sin(value)
        elif function == _COS:
            values[place] = math.cos(value)
        elif function == _ARCSIN:
            values[place] = math.asin(value)
        elif function == _SINH:
            values[place] = math.sinh(value)
        else:
            values[place] = math.log(value)


@kernel
def _apply_arctan2(y: Floats, x: Floats) -> None:
    for place in range(len(y)):
        y[place] = math.atan2(y[place], x[place])


@kernel
def to_unit_vectors(north: Floats, east: Floats, vectors: Floats) -> None:
    """From angles in degrees to (point, 3).

    Each function has a loop of its own. Otherwise `sincos` would stand in, and may round otherwise.
    """
    for point in range(len(north)):
        vectors[point, 0] = vectors[point, 1] = math.cos(north[point] * _RADIANS)
    for point in range(len(north)):
        vectors[point, 2] = math.sin(north[point] * _RADIANS)
    for point in range(len(north)):
        vectors[point, 0] *= math.cos(east[point] * _RADIANS)
    for point in range(len(north)):
        vectors[point, 1] *= math.sin(east[point] * _RADIANS)
