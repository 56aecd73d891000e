"""What lies around an outlier."""

from typing import NamedTuple

from dtolf_mpi.arrays import Flags, Ints


class Around(NamedTuple):
    """One outlier's nearest other locations: in the reference if there is one, and in its group."""

    rows: Ints  # the first row of each, nearest first, in the job's own numbers
    is_neighbour: Flags  # whether the score rests on it
    columns: list[int]  # up to three input columns that set the outlier apart, most telling first
