"""Each row's manhattan distance of a given rank, among its distances to a few fixed targets.

Every distance is the float64 sum in column order. The one of the wanted rank is found by counting,
which vectorises, whereas a heap or a quickselect would branch on each distance.
"""

import numpy as np

from dtolf_mpi.arrays import Floats, Indices
from dtolf_mpi.kernels.jit import helper, kernel
from dtolf_mpi.kernels.lanes import (
    LANES,
    absolute,
    at_most,
    first_lane,
    least,
    load,
    smaller,
    splat,
    store,
    to_keys,
    without_first,
)

_TILE = 4  # rows that share a panel while it is in the cache
_INFINITE_KEY = 0x7FF00000
_FIRST_STEP = 2**17  # between keys; 2^20 doubles a distance


def as_panels(targets: Floats) -> Floats:
    """Lay out (target, column) values as (panel, column, lane). Spare lanes are infinitely far."""
    padded = np.full((len(targets) + -len(targets) % LANES, targets.shape[1]), np.inf)
    padded[: len(targets)] = targets
    return padded.reshape(-1, LANES, targets.shape[1]).transpose(0, 2, 1).copy()


def ranked_distances(points: Floats, panels: Floats, rank: int) -> Floats:
    """Return each point's distance of this rank, counted from 0. All distances must be finite."""
    scores, width = np.empty(len(points)), len(panels) * LANES
    distances, keys = np.empty((_TILE, width + LANES)), np.empty(width, np.int32)
    fill_ranked(points, panels, rank, distances, keys, scores)
    return scores


@kernel
def fill_ranked(
    points: Floats, panels: Floats, rank: int, distances: Floats, keys: Indices, scores: Floats
) -> None:
    columns, guess = points.shape[1], _INFINITE_KEY // 2
    for first in range(0, len(points), _TILE):
        tile = points[first : first + _TILE]
        for panel in range(len(panels)):
            for row in range(len(tile)):
                total = splat(0.0)
                for column in range(columns):
                    targets = load(panels, (panel * columns + column) * LANES)
                    total = total + absolute(targets - splat(tile[row, column]))
                store(distances[row], panel * LANES, total)
        for row in range(len(tile)):
            for place in range(0, len(keys), LANES):
                store(keys, place, to_keys(load(distances[row], place)))
            low, guess, below = _bracket(keys, rank, guess)
            count = _keep_between(distances[row], keys, low, guess)
            scores[first + row] = _of_rank(distances[row], count, rank - below)


@helper
def _bracket(keys: Indices, rank: int, guess: int) -> tuple[int, int, int]:
    """Return keys with low < the key of this rank <= high, and how many are at most `low`.

    Few keys lie between the two, unless they are equal. The guess only changes the time.
    """
    low, high, below, through, step = -1, _INFINITE_KEY, 0, len(keys), _FIRST_STEP
    while through - below > LANES and high - low > 1:
        count = np.int32(0)
        for place in range(len(keys)):
            count = np.int32(count + (keys[place] <= np.int32(guess)))
        if count > rank:
            high, through = guess, int(count)
            guess = max(high - step, (low + high) // 2)
        else:
            low, below = guess, int(count)
            guess = min(low + step, (low + high) // 2)
        step = min(2 * step, _INFINITE_KEY)
    return low, high, below


@helper
def _keep_between(distances: Floats, keys: Indices, low: int, high: int) -> int:
    """Move the distances with low < key <= high to the front, and return how many they are."""
    count, lows, highs = 0, splat(np.int32(low)), splat(np.int32(high))
    for place in range(0, len(keys), LANES):
        mask = at_most(load(keys, place), highs) & ~at_most(load(keys, place), lows)
        while mask:
            distances[count] = distances[place + first_lane(mask)]
            count, mask = count + 1, without_first(mask)
    return count


@helper
def _of_rank(distances: Floats, count: int, rank: int) -> float:
    """Strike out the least of the first `count` distances, until the one of this rank goes."""
    store(distances, count, splat(np.inf))
    lowest = 0.0
    while rank >= 0:
        lanes = splat(np.inf)
        for place in range(0, count, LANES):
            lanes = smaller(lanes, load(distances, place))
        lowest = least(lanes)
        for place in range(count):
            is_lowest = distances[place] == lowest
            rank -= is_lowest
            distances[place] = np.inf if is_lowest else distances[place]
    return lowest
