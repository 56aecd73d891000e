"""The one error that users are meant to see."""


class InputError(ValueError):
    """A bad argument, or a bad or damaged input. It is raised on every rank."""
