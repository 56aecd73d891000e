"""The one error that users are meant to see."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

NO_WINDOWS = "dtolf-mpi does not support Windows; run it under WSL, or on Linux"
MOST_LISTED = 20  # names in one message


class InputError(ValueError):
    """A bad argument, or a bad or damaged input. It is raised on every rank.

    Example:
        >>> from dtolf_mpi import InputError, lof_scores
        >>> try:
        ...     lof_scores([0.0, 1.0], k=5)
        ... except InputError as error:
        ...     print(error)
        k = 5 needs at least 6 rows, but the input has 2
    """


class TooFewLocationsError(InputError):
    count = 0


class Answer(NamedTuple):
    options: Mapping[str, Any]  # as the keywords of a function
    purpose: str = ""


class Question(InputError):
    """The input can be read, but the user must say how. Each answer is a way to go on."""

    def __init__(self, finding: str, *answers: Answer) -> None:
        super().__init__(finding, *answers)
        self.finding, self.answers = finding, answers

    def __str__(self) -> str:
        return self._worded(lambda name, value: f"{name}={value!r}", " and ")

    def for_command(self) -> str:
        """With the answers as they are typed in a shell."""
        return self._worded(_as_flag, " ")

    def _worded(self, spell: Callable[[str, Any], str], joint: str) -> str:
        offers = [
            f"{joint.join(spell(*option) for option in options.items())} {purpose}".strip()
            for options, purpose in self.answers[:MOST_LISTED]
        ]
        return f"{self.finding}; give {', or '.join(offers)}" if offers else self.finding


def _as_flag(name: str, value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return f"--{name.replace('_', '-')} {shlex.quote(text)}"


def listing(items: Iterable[str]) -> str:
    texts = list(items)
    shown, more = ", ".join(texts[:MOST_LISTED]), len(texts) - MOST_LISTED
    return f"{shown} and {more} more" if more > 0 else shown


def unreadable(path: os.PathLike[str], error: Exception) -> InputError:
    """Where the system names no cause, a library has found fault with the content."""
    if isinstance(error, OSError) and error.errno:
        return InputError(f"cannot read {path}: {os.strerror(error.errno)}")
    return InputError(f"cannot read {path}, which may be damaged: {' '.join(str(error).split())}")


@contextmanager
def blaming_file(path: os.PathLike[str], *faults: type[Exception]) -> Iterator[None]:
    """Report these errors of a library as the file's. Our own already name their cause."""
    try:
        yield
    except InputError:
        raise
    except faults as error:
        raise unreadable(path, error) from None
