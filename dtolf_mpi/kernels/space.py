"""How the differences in each column, the *steps*, combine into the number that ranks neighbours.

That number is called a *square* throughout, as it is the sum of squares under the Euclidean norm.
Under the other norms it is the distance itself. Rounding is monotone in every operation here, so a
square made of smaller steps is never the larger one.
"""

from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats
from dtolf_mpi.kernels.jit import helper
from dtolf_mpi.kernels.lanes import absolute, larger, smaller

# These enums are tuples: numba types them by length, so each space compiles without run-time tests.
SUM_OF_SQUARES, SUM, LARGEST = (0,), (0, 0), (0, 0, 0)
OPEN, WRAPPED = (0,), (0, 0)


class Space(NamedTuple):
    norm: tuple[int, ...]
    edges: tuple[int, ...]
    periods: Floats  # (column,), if WRAPPED: values lie in [0, period); infinity for an open column

    def term(self, steps: Floats) -> Floats:
        """Return the least square between two points that differ by `steps` in one column."""
        return steps * steps if self.norm == SUM_OF_SQUARES else steps

    @property
    def power(self) -> float:
        return (2, 1, np.inf)[len(self.norm) - 1]


EUCLIDEAN = Space(SUM_OF_SQUARES, OPEN, np.empty(0))


@helper
def sums_squares(space: Space) -> bool:
    return len(space.norm) == len(SUM_OF_SQUARES)


@helper
def is_chebyshev(space: Space) -> bool:
    return len(space.norm) == len(LARGEST)


@helper
def is_periodic(space: Space) -> bool:
    return len(space.edges) == len(WRAPPED)


@helper
def is_euclidean(space: Space) -> bool:
    return sums_squares(space) and not is_periodic(space)


@helper
def period_of(space: Space, column: int) -> float:
    return space.periods[column] if is_periodic(space) else np.inf


@helper
def step_between(space: Space, a: Any, b: Any, period: Any) -> Any:
    """Return the distance between two values in one column; it may be negative if it is squared.

    This function, `gap_between`, `term` and `grown` take either lanes or floats.
    """
    if is_euclidean(space):
        return a - b
    step = absolute(a - b)
    return smaller(step, period - step) if is_periodic(space) else step


@helper
def gap_between(space: Space, low_a: Any, high_a: Any, low_b: Any, high_b: Any, period: Any) -> Any:
    """The least step between two ranges, or less than zero if they overlap."""
    gap = larger(low_a - high_b, low_b - high_a)
    if is_periodic(space):
        return smaller(gap, period - larger(high_a - low_b, high_b - low_a))
    return gap


@helper
def term(space: Space, step: Any) -> Any:
    return step * step if sums_squares(space) else step


@helper
def grown(space: Space, total: Any, step: Any) -> Any:
    return larger(total, step) if is_chebyshev(space) else total + term(space, step)


@helper
def square_between(
    space: Space, low_a: Floats, high_a: Floats, low_b: Floats, high_b: Floats
) -> float:
    """The least square between two boxes."""
    total = 0.0
    for column in range(len(low_a)):
        period = period_of(space, column)
        gap = gap_between(
            space, low_a[column], high_a[column], low_b[column], high_b[column], period
        )
        total = grown(space, total, larger(gap, 0.0))
    return total
