"""Random bits that depend only on a number, such as a row's, and never on who asks."""

import numpy as np
from numpy.typing import NDArray

from dtolf_mpi.arrays import Array


def scramble(numbers: Array) -> NDArray[np.uint64]:
    """A one-to-one mix of 64-bit integers, with the constants of SplitMix64."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
