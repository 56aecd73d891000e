"""Missing values. Readers mark those that a file declares; this finds NaN, fills and the user's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Flags, as_floats, is_masked

_SINGLE, _DOUBLE = (float(np.finfo(kind).max) for kind in (np.float32, np.float64))
LEAST_FILL = 9.9e36


def _as_written(value: float) -> set[float]:
    """Return the values that `value` becomes when it is printed with six digits or more."""
    return {float(f"{value:.{digits}g}") for digits in range(6, 18)} - {np.inf, -np.inf}


def _in_either_width(values: set[float]) -> list[float]:
    """Add the float32 rounding of each value, since a float32 column may have been widened."""
    singles = {value: np.float32(value) for value in values if abs(value) <= _SINGLE}
    return [*values, *(float(own) for value, own in singles.items() if float(str(own)) == value)]


# NetCDF's default for floats, and the largest floats, which GIS and Fortran programs write.
_EXACT_FILLS = 9.969209968386869e36, _SINGLE, -_SINGLE, _DOUBLE, -_DOUBLE
_FILLS = _in_either_width(set().union(*map(_as_written, _EXACT_FILLS)))


@dataclass(frozen=True)
class MissingRule:
    """Which values count as missing. By default, only NaN and masked values do."""

    has_fills: bool = False  # whether the usual fill values, `_FILLS`, are missing
    values: tuple[float, ...] = ()  # the numbers that the user declared missing
    has_zero_rows: bool = False  # whether rows of all zeros are missing, as under cosine
    asks_about_nines: bool = False  # whether to ask about extremes such as -9999

    # The remaining fields serve only to word messages for the user.
    label: str = ""  # the input's name
    spelled_values: tuple[str, ...] = ()  # the missing values as the user wrote them
    titles: Sequence[str] = ()  # each column's name, or that of the vector that it is in
    cause: Callable[[int, int], str] | None = None  # why the value at (row, column) is missing
    narrow: Callable[[list[int]], dict[str, Any]] | None = None  # options that keep these columns

    @property
    def hides_in_range(self) -> bool:
        """Whether even a block of ordinary numbers may have missing values."""
        return bool(self.values or self.has_zero_rows)

    def find(self, block: Array) -> Flags | None:
        """Return a mask of the missing cells, ignoring zero rows, or None if there are none."""
        values = np.asarray(block)
        found: Any = np.ma.getmaskarray(block) if is_masked(block) else np.False_
        if values.dtype.kind == "f" and not _is_ordinary(values):
            found = found | np.isnan(values) | np.isin(as_floats(values), _FILLS * self.has_fills)
        if self.values:
            found = found | np.isin(as_floats(values), _in_either_width(set(self.values)))
        return found if found.any() else None

    def rows_lacking(self, block: Array) -> Flags:
        values, lacking = np.asarray(block), np.zeros(len(block), np.bool_)
        if (found := self.find(block)) is not None:
            lacking[np.flatnonzero(found) // block.shape[1]] = True
        if self.has_zero_rows:
            suspects = np.flatnonzero(values[:, 0] == 0)
            lacking[suspects] |= ~values[suspects].any(axis=1)
        return lacking


def _is_ordinary(values: Array) -> bool:
    """Return whether all values are smaller in size than any fill value. NaN fails this too."""
    return -LEAST_FILL < float(values.min()) <= float(values.max()) < LEAST_FILL
