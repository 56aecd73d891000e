"""The one error that users are meant to see."""

import os


class InputError(ValueError):
    """A bad argument, or a bad or damaged input. It is raised on every rank."""


class TooFewLocationsError(InputError):
    count = 0


def unreadable(path: os.PathLike[str], error: Exception) -> InputError:
    """Where the system names no cause, a library has found fault with the content."""
    if isinstance(error, OSError) and error.errno:
        return InputError(f"cannot read {path}: {os.strerror(error.errno)}")
    return InputError(f"cannot read {path}, which may be damaged: {' '.join(str(error).split())}")


def underflow_error(point: list[float]) -> InputError:
    return InputError(
        f"the location {point[:8]} differs from another by less than 1.5e-154, "
        "where squared distances underflow; rescale or round the data"
    )
