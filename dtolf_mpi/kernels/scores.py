"""Densities and scores from neighbour lists, whichever search made them.

Means are summed in fixed point, so they do not depend on the order of a list, and so not on how the
data was partitioned.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Flags, Floats, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import larger
from dtolf_mpi.kernels.lists import NeighbourLists, entries
from dtolf_mpi.kernels.pairs import PairBuffer

UNFINISHED = 0.0  # no density or score is ever zero

# How a distance follows from a square: as its root, as itself, or as the arc over that chord.
ROOT, PLAIN, ARC = range(3)
DENSITIES = 3  # in place of those, where the terms of a mean are densities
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
def finish_densities(lists: NeighbourLists, values: LofState, points: Ints, form: int) -> None:
    """Fill in the density of each of `points` that rests on settled values only."""
    for point in points:
        _density(lists, values, point, form)


@kernel
def finish_scores(
    lists: NeighbourLists, values: LofState, points: Ints, form: int, scores: Floats
) -> None:
    """Score each of `points`, or leave it UNFINISHED. Densities are filled in as needed."""
    for point in points:  # first, so that later branches on missing densities are predictable
        _density(lists, values, point, form)
    for number in range(len(points)):
        scores[number] = _score(lists, values, points[number], form)


@helper
def _density(lists: NeighbourLists, values: LofState, point: int, form: int) -> float:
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
        scale = _scale(rows, length(largest, form))
        whole, fraction = _add(0, 0, length(values.squares[point], form) * scale * own_copies)
        for entry in entries(lists, point):
            other = unsigned32(lists.others[entry])
            reach = length(larger(values.squares[other], lists.squares[entry]), form)
            whole, fraction = _add(whole, fraction, reach * scale * values.copies[other])
        density = _density_from(rows, scale, whole, fraction)
    values.density[point] = density
    return density


@helper
def _score(lists: NeighbourLists, values: LofState, point: int, form: int) -> float:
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
    scale = _scale(rows, largest)
    whole, fraction = _add(0, 0, own * scale * own_copies)
    for entry in entries(lists, point):
        other = unsigned32(lists.others[entry])
        whole, fraction = _add(
            whole, fraction, values.density[other] * scale * values.copies[other]
        )
    return _score_from(own, rows, scale, whole, fraction)


class Sums(NamedTuple):
    """The running sums of a mean over each point's neighbours, for points that have no list.

    The first pass over the pairs finds the `rows` and the `largest` value, and so the `scales`.
    The second adds the terms. These are the two loops of `_density` and of `_score`.
    """

    totals: Ints  # (point, rows + whole + fraction)
    largest: Floats
    scales: Floats  # 0 in the first pass


@kernel
def add_pairs(
    pairs: PairBuffer,
    squares: Floats,
    copies: Ints,
    values: Floats,
    form: int,
    are_own: bool,
    sums: Sums,
) -> None:
    """Add each (point, location) pair that is within the point's squared k-distance.

    `values` are the locations' squared k-distances; or, if `form` is DENSITIES, their densities.
    Where the points `are_own`, each is one of the rows at square 0, and not its own neighbour.
    """
    for pair in range(len(pairs.a)):
        point, other, square = unsigned(pairs.a[pair]), unsigned(pairs.b[pair]), pairs.squares[pair]
        if square > squares[point]:
            continue
        rows, totals = copies[other] - (are_own and square == 0), sums.totals[point]
        value = values[other] if form == DENSITIES else larger(values[other], square)
        totals[0] += rows
        sums.largest[point] = larger(sums.largest[point], value)
        if sums.scales[point]:
            term = value if form == DENSITIES else length(value, form)
            totals[1], totals[2] = _add(totals[1], totals[2], term * sums.scales[point] * rows)


@kernel
def finish_sums(sums: Sums, own: Floats, form: int, results: Floats) -> None:
    """Set the scales, and each density; or, for DENSITIES, each score, given its `own` density."""
    for point in range(len(results)):
        totals, largest = sums.totals[point], sums.largest[point]
        if largest == 0 or largest == np.inf:  # beside a pile, under the textbook rule
            results[point] = 1.0 if own[point] == np.inf else np.inf
        elif form == DENSITIES:
            scale = sums.scales[point] = _scale(totals[0], largest)
            results[point] = _score_from(own[point], totals[0], scale, totals[1], totals[2])
        else:
            scale = sums.scales[point] = _scale(totals[0], length(largest, form))
            results[point] = _density_from(totals[0], scale, totals[1], totals[2])


@helper
def _scale(rows: int, largest: float) -> float:
    """The factor with which `rows` terms up to `largest` just fit the fixed-point sum."""
    return _WHOLE / rows / largest


@helper
def _density_from(rows: int, scale: float, whole: int, fraction: int) -> float:
    return rows * scale / (whole + fraction / _FRACTION)


@helper
def _score_from(own: float, rows: int, scale: float, whole: int, fraction: int) -> float:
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
