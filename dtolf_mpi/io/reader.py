"""The one interface of all formats. A reader is a size, some fields, and `read(start, stop)`.

A new format is a subclass of `Reader`, and a line in `formats.py`. Most need no subclass of their
own: `arrays.ArrayReader` serves whatever can be sliced into NumPy arrays.
"""

import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, block_rows
from dtolf_mpi.errors import Answer, InputError, Question, unreadable
from dtolf_mpi.io.texts import Texts

HEAD_ROWS = 1000  # the number of first rows from which a column's kind is guessed
CHUNK_BYTES = 2**21  # the size of a chunk of text when memory is tight

FLOAT = np.dtype(np.float64)
NO_NUMBERS = np.dtype("S1")  # the dtype of a field that cannot be a coordinate

# The kinds of field that other modules act on. Any other kind is only shown to the user.
TEXT = "text"
BYTES = "bytes"
SHAPES = "holds shapes that are no points"
EMPTY = "empty"
HASH = "hexadecimal"
INDEX = "the index"
TRUTH = "true or false"
BESIDE = "beside the table"  # ids that are stored with a table, but are not among its columns

# Numbers are shaped (row,), or (row, member) for a vector. For gaps, see `arrays.with_missing`.
Values = Array | Texts


class Hints(NamedTuple):
    """The user's options that tell a reader how to interpret its file."""

    format: str | None = None
    encoding: str | None = None
    dataset: str | None = None
    header: tuple[int, int] | None = None  # first and last line, from 1; (0, 0) for no header
    decimal: str | None = None
    total: str | None = None  # whether to "keep" or "drop" last rows that are named like totals
    missing_words: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()  # requested names, which a reader might not offer otherwise
    ids: tuple[str, ...] = ()


class Field(NamedTuple):
    """What a reader returns as one array: a column, or several such as an embedding."""

    name: str  # empty if the members are separate columns rather than one vector
    dtype: np.dtype[Any]
    members: tuple[str, ...] = ()  # the names of its columns, if it has several
    kind: str = ""  # why it is not used as a coordinate by default; empty if it is used
    # Whether the user must confirm `kind`; or, for a vector, that it really is a vector.
    is_doubtful: bool = False
    notation: str = ""  # how text spells its numbers; see `notation.py`
    is_position: bool = False  # whether the format says that it holds the points
    periods: tuple[float, ...] = ()  # the sides of a periodic box, one for each member
    unit: str = ""  # as the file declares it; angles are converted from it to degrees
    projection: str = ""  # the name of a map's reference system, unless that is in degrees
    stand_in: str = ""  # the only non-number in its first cells; it may mean "missing"


class Request(NamedTuple):
    """The fields to read, by index. A chunk returns the values of `numbers`, then of `cells`."""

    numbers: Sequence[int]
    cells: Sequence[int] = ()  # read verbatim: text stays `Texts`, and nothing is rounded
    chunk_bytes: int = CHUNK_BYTES


class Chunk(NamedTuple):
    """Some consecutive rows. Threads load several at once, so `load` should do the slow part."""

    start: int
    rows: int | None  # None if the count is not known until the chunk is parsed
    load: Callable[[], list[Values]]


class BadCell(Exception):
    """A fault at a row of a chunk. The file's row is known only once earlier chunks are counted."""

    def __init__(self, row: int, field: int | None, fault: str, *answers: Answer) -> None:
        self.row, self.field, self.fault, self.answers = row, field, fault, answers

    def named(self, place: str) -> InputError:
        message = f"{place}: {self.fault}"
        return Question(message, *self.answers) if self.answers else InputError(message)


class Reader(ABC):
    """A reader of one table. Its file is open only while it is being read."""

    size: int  # the number of rows, or of bytes if `is_text`
    fields: list[Field]
    dataset = ""  # the table's name, in a file that may hold several
    is_named = True  # whether the columns have names of their own
    is_text = False
    guesses_types = False  # whether column types are guessed from the first rows
    is_judged = True  # whether to check its numeric columns for ids and labels
    rereads = False  # whether reading rows again is as cheap as spilling them

    def __init__(self, source: Path | str) -> None:
        """`source` is a file, or else a name for rows in memory."""
        self.label = str(source)
        self.files: dict[Path, tuple[int, ...]] = {}
        self.late_fields: dict[str, Field] = {}  # numeric fields first seen after the first rows
        if isinstance(source, Path):
            self.depend_on(source)

    @abstractmethod
    def read(self, start: int, stop: int, request: Request) -> Iterator[Chunk]:
        """Yield rows `start` to `stop` in order; for text, the rows that start in these bytes."""

    @abstractmethod
    def arrow_schema(self) -> Any:
        """Return the schema of all columns, also those that are no field. See `whole_rows.py`."""

    @abstractmethod
    def read_arrow(self, start: int, stop: int, columns: Sequence[int] | None) -> Iterator[Chunk]:
        """Like `read`, but a chunk counts its rows, and loads one table of these or all columns."""

    @property
    def has_rows(self) -> bool:
        return self.size > 0

    @property
    def head_rows(self) -> int:
        return min(self.size, HEAD_ROWS, block_rows(sum(map(width_of, self.fields))))

    def head(self, request: Request) -> list[Values]:
        """Return the values of the first rows, or at least of their first chunk."""
        return next(self.read(0, self.head_rows, request)).load()

    def buffer_bytes(self, request: Request) -> int:
        """Return the memory that reading takes, beyond a few chunks."""
        return 0

    def name_row(self, chunk_start: int, row: int) -> str:
        """Return text, such as "line 12", that locates a chunk's row better than its number."""
        return ""

    def why_missing(self, row: int, field: int, member: int) -> str:
        """Return why a value is missing, if the user could not see that in the data."""
        return ""

    def unreadable_columns(self) -> list[str]:
        """Return the names of the columns that `read_arrow` cannot give, such as pickled ones."""
        return []

    def describe(self) -> dict[str, str]:
        """Return facts about the file for `dtolf info`, by topic."""
        return {}

    def depend_on(self, path: Path) -> None:
        """Record a file's version before it is read, for `check_unchanged`."""
        if path not in self.files:
            self.files[path] = _version_of(path)

    def check_unchanged(self) -> None:
        """Raise if a file has changed. Call this after reading, so versions are never mixed."""
        for path, version in self.files.items():
            if _version_of(path) != version:
                raise InputError(f"{path} was changed while it was read; run again")


def width_of(field: Field) -> int:
    return len(field.members) or 1


def is_unnamed(field: Field) -> bool:
    """Return whether a field is a plain array, with only the generated names x0, x1 and so on."""
    are_ours = (re.fullmatch("x[0-9]+", name) for name in field.members)
    return not field.name and bool(field.members) and all(are_ours)


def members_of(name: str, width: int) -> tuple[str, ...]:
    return tuple(f"{name}_{place}" for place in range(width))


def _version_of(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError as error:
        raise unreadable(path, error) from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"cannot read {path}: it is not an ordinary file; save it as one")
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
