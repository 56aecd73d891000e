"""The one error that users are meant to see."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dtolf_mpi.arrays import Array


class InputError(ValueError):
    """A bad argument, or a bad or damaged input. It is raised on every rank."""


class TooFewLocationsError(InputError):
    count = 0


def unreadable(path: os.PathLike[str], error: Exception) -> InputError:
    """Where the system names no cause, a library has found fault with the content."""
    if isinstance(error, OSError) and error.errno:
        return InputError(f"cannot read {path}: {os.strerror(error.errno)}")
    return InputError(f"cannot read {path}, which may be damaged: {' '.join(str(error).split())}")


def underflow_error(point: "Array") -> InputError:
    return InputError(
        f"the location {_shown(point)} differs from another by less than 1.5e-154, "
        "where squared distances underflow; rescale or round the data"
    )


def ties_error(point: "Array") -> InputError:
    return InputError(
        f"so many locations tie as neighbours, as they do for {_shown(point)}, that the lists do "
        "not fit in memory. Fill values such as 1e30 and columns of categories cause that; "
        "remove them, or see --memory and --threads"
    )


def _shown(point: "Array") -> str:
    first = (point[:8] + 0.0).tolist()  # -0.0 is 0.0
    return f"{first}{f' (the first 8 of {len(point)} columns)' if len(point) > 8 else ''}"
