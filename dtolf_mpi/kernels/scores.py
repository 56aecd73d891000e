"""Densities and scores from neighbour lists, whichever search made them.

Means are summed in fixed point, so they do not depend on the order of a list, and so not on how the
data was partitioned.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Flags, Floats, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned32
from dtolf_mpi.kernels.lanes import larger
from dtolf_mpi.kernels.lists import Neighbours, entries

UNFINISHED = 0.0  # no density or score is ever zero

# How a distance follows from a square: as its root, as itself, or as the arc over that chord.
ROOT, PLAIN, ARC = range(3)
PLAIN_UNIT = 2.0**250

_WHOLE = 2.0**62  # the largest possible sum, in fixed point
_FRACTION = 2.0**31  # a second word keeps what the first rounds off


class LofState(NamedTuple):
    """What is known of each location."""

    copies: Ints
    squares: Floats  # the squared k-distance, or an upper bound on it
    settled: Flags  # whether that is exact
    density: Floats  # or UNFINISHED


@kernel
def finish_densities(lists: Neighbours, values: LofState, points: Ints, form: int) -> None:
    """Fill in the density of each of `points` that rests on settled values only."""
    for point in points:
        _density(lists, values, point, form)


@kernel
def finish_scores(
    lists: Neighbours, values: LofState, points: Ints, form: int, scores: Floats
) -> None:
    """Score each of `points`, or leave it UNFINISHED. Densities are filled in as needed."""
    for point in points:  # first, so that later branches on missing densities are predictable
        _density(lists, values, point, form)
    for number in range(len(points)):
        scores[number] = _score(lists, values, points[number], form)


@helper
def _density(lists: Neighbours, values: LofState, point: int, form: int) -> float:
    if values.density[point] != UNFINISHED or not values.settled[point]:
        return values.density[point]
    own_copies = rows = values.copies[point] - 1
    largest, settled = values.squares[point], True
    for entry in entries(lists, point):
        other = unsigned32(lists.others[entry])
        rows += values.copies[other]
        largest = larger(largest, values.squares[other])
        settled &= values.settled[other]
    if not settled:
        return UNFINISHED
    density = np.inf  # a pile of more than k rows, under the textbook rule
    if largest > 0:
        scale = _WHOLE / rows / length(largest, form)
        whole, fraction = _add(0, 0, length(values.squares[point], form) * scale * own_copies)
        for entry in entries(lists, point):
            other = unsigned32(lists.others[entry])
            reach = length(larger(values.squares[other], lists.squares[entry]), form)
            whole, fraction = _add(whole, fraction, reach * scale * values.copies[other])
        density = rows * scale / (whole + fraction / _FRACTION)
    values.density[point] = density
    return density


@helper
def _score(lists: Neighbours, values: LofState, point: int, form: int) -> float:
    own = _density(lists, values, point, form)
    if own == UNFINISHED:
        return UNFINISHED
    if own == np.inf:
        return 1.0
    own_copies = rows = values.copies[point] - 1
    largest = own
    for entry in entries(lists, point):
        other = unsigned32(lists.others[entry])
        density = _density(lists, values, other, form)
        if density == UNFINISHED:
            return UNFINISHED
        rows += values.copies[other]
        largest = larger(largest, density)
    if largest == np.inf:
        return np.inf
    scale = _WHOLE / rows / largest
    whole, fraction = _add(0, 0, own * scale * own_copies)
    for entry in entries(lists, point):
        other = unsigned32(lists.others[entry])
        whole, fraction = _add(
            whole, fraction, values.density[other] * scale * values.copies[other]
        )
    return (whole + fraction / _FRACTION) / rows / (own * scale)


@helper
def length(square: float, form: int) -> float:
    """In proportion to the distance. Units cancel in scores; these keep densities finite."""
    if form == PLAIN:
        return square * PLAIN_UNIT
    return np.sqrt(square) if form == ROOT else np.arcsin(min(np.sqrt(square) / 2, 1.0))


@helper
def _add(whole: int, fraction: int, term: float) -> tuple[int, int]:
    floor = np.floor(term)
    return whole + signed(floor), fraction + signed((term - floor) * _FRACTION)
