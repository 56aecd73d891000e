"""How many tables a recall takes. This is the whole guarantee, and it uses no data.

1. A Gaussian direction turns a distance of s widths into a step that is normal with deviation s,
   and the offset is uniform. So a bit differs with a chance that depends on s alone, and grows
   with it. Bits are independent, so the number h of those that differ is binomial.
2. Each table draws its band afresh from all bits. The pair collides there if the band avoids all h.
3. A pair is missed only if h is above `most`, or if it collides in no table. Each of the two is
   given half of 1 - P, at the radius. A nearer pair has a smaller h in distribution.

Both `most` and the count of tables grow with the radius, and more tables only add to the first
ones. So a radius that was found with these same signatures is safe, if it is never too small.
"""

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np

_MOST_TABLES = 2000
_MOST_CHANCE = 0.4  # beyond it, a bit says too little
_ROUNDING = 1 + 1e-6  # covers that of the squares, and of the sums in this file


class Shape(NamedTuple):
    """What is chosen for speed. It may depend on the rows, but never on the random numbers."""

    width: float
    longest: float  # as in `Parities`
    precision: str  # the dtype of the projections
    bits: int  # of a signature
    band: int  # the bits that a table draws


class Effort(NamedTuple):
    tables: int
    most: int  # the bits in which the signatures of a candidate pair may differ


def chance_to_differ(steps: float) -> float:
    """At least the chance that a bit differs between points that are so many widths apart.

    It is the mean of a triangle wave over a normal step. The wave is at most the step's size, and
    its Fourier series only gets smaller with more terms.
    """
    exponent = -0.5 * math.pi * steps * math.pi * steps
    series = math.fsum(math.exp(exponent * k * k) / (k * k) for k in range(1, 16, 2))
    return min(math.sqrt(2 / math.pi) * steps, 0.5 - 4 / (math.pi * math.pi) * series)


def chance_to_round(longest: float, columns: int, precision: str) -> float:
    """At least the chance that rounding flips a bit of either point of a pair.

    A projection is off by at most one rounding a column, and some for making z. Each is relative
    to 1 + sum |direction * z|, whose mean is below 1 + sqrt(columns) * longest. That error flips
    a bit only where the projection is as near to a whole number.
    """
    roundings = (columns + columns // 16 + 24) * float(np.finfo(precision).eps) / 2
    return 4 * roundings / (1 - roundings) * (1 + math.sqrt(columns) * longest)


def chance_within(radius: float, shape: Shape, columns: int) -> float:
    """At least the chance that a bit differs between any two points within the radius."""
    exact = chance_to_differ(radius / shape.width * _ROUNDING)
    return exact + chance_to_round(shape.longest, columns, shape.precision)


def effort_for(recall: float, radius: float, shape: Shape, columns: int) -> Effort | None:
    """What finds each pair within the radius with that probability, unless it is out of reach."""
    if (chance := chance_within(radius, shape, columns)) > _MOST_CHANCE:
        return None
    allowed, bits = (1 - recall) / 2 / _ROUNDING, shape.bits
    shares, collides = [math.pow(1 - chance, bits)], [1.0]  # both by h
    for h in range(bits):
        shares.append(shares[-1] * (bits - h) / (h + 1) * chance / (1 - chance))
        collides.append(collides[-1] * max(bits - h - shape.band, 0) / (bits - h))
    most = bits - sum(tail <= allowed for tail in accumulate(reversed(shares[1:])))
    missed, escapes = np.array(shares), 1 - np.array(collides)
    for tables in range(1, _MOST_TABLES + 1):
        missed *= escapes
        if math.fsum(missed.tolist()) <= allowed:
            return Effort(tables, most)
    return None
