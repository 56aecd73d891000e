"""The histogram of scores, by which a reader chooses a threshold."""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Floats, Ints

_BARS = 70
_BIN = 1 << 44  # a bin is the floats that share their top 20 bits


def histogram_of(scores: Floats, weights: Ints) -> tuple[Floats, Ints]:
    """Return the lower edges of the bins that hold any score, and their counts."""
    edges, places = np.unique(_lower_edges(scores), return_inverse=True)
    return edges, np.bincount(places, weights, len(edges)).astype(np.int64)


def describe_scores(
    histogram: tuple[Floats, Ints], listed: Floats, weights: Ints
) -> dict[str, Any]:
    """Describe the bins, the bars that they merge into, and the exact scores that are listed."""
    is_finite = np.isfinite(histogram[0])
    lows, counts = histogram[0][is_finite], histogram[1][is_finite]
    highs = np.minimum((lows.view(np.int64) + _BIN).view(np.float64), np.finfo(float).max)
    positive = lows[lows > 0]
    # A log scale has no place for 0, so with any zeros it takes a wider range to be worth it.
    least_ratio = 8 if len(positive) == len(lows) else 1000
    is_log = len(positive) > 1 and positive[-1] / least_ratio > positive[0]
    edges = np.array([0.0, 1.0])
    # A bar is made of whole bins, so that its count is exact.
    if is_log:
        spaced = _lower_edges(np.geomspace(positive[0], highs[-1], _BARS)[1:-1])
        edges = np.unique([positive[0], *spaced, highs[-1]])
    elif len(positive):
        widest = highs[-1] - lows[-1]  # its multiples are edges of all narrower bins too
        step = widest * np.ceil((highs[-1] - lows[0]) / widest / _BARS)
        edges = step * np.arange(lows[0] // step, lows[-1] // step + 2)
    bars = np.maximum(edges.searchsorted(lows, "right") - 1, 0)  # a log scale's first has the zeros
    is_exact = np.isfinite(listed)
    return {
        "lows": lows.tolist(),
        "highs": np.where(lows > 0, highs, 0).tolist(),
        "counts": counts.tolist(),
        "infinite": int(histogram[1][~is_finite].sum()),
        "isLog": bool(is_log),
        "edges": edges.tolist(),
        "bars": np.bincount(bars, counts, len(edges) - 1).astype(np.int64).tolist(),
        "listed": listed[is_exact].tolist(),
        "weights": weights[is_exact].tolist(),
    }


def _lower_edges(scores: Floats) -> Floats:
    return (np.abs(scores).view(np.int64) // _BIN * _BIN).view(np.float64)
