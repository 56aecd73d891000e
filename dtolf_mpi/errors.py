"""The one error that users are meant to see."""


class InputError(ValueError):
    """A bad argument, or a bad or damaged input. It is raised on every rank."""


class TooFewLocationsError(InputError):
    count = 0


def underflow_error(point: list[float]) -> InputError:
    return InputError(
        f"the location {point[:8]} differs from another by less than 1.5e-154, "
        "where squared distances underflow; rescale or round the data"
    )
