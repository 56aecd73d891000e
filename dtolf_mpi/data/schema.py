"""A table's columns as users name and count them, and where each lies among a reader's fields."""

from collections.abc import Iterable, Sequence
from itertools import count, groupby, takewhile
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arguments import parse_span
from dtolf_mpi.arrays import Floats, with_nan
from dtolf_mpi.errors import MOST_LISTED, InputError, listing
from dtolf_mpi.io import reader
from dtolf_mpi.io.names import ALONG, angle_in, angle_pairs, distinct_names
from dtolf_mpi.io.notation import MissingWords, describe_cells, is_value
from dtolf_mpi.io.reader import NO_NUMBERS, BadCell, Field, Reader, Request
from dtolf_mpi.io.texts import Texts

_MOST_BUFFER_BYTES = 2**26  # the limit for reading first rows, before the budget is known


class Place(NamedTuple):
    field: int
    member: int | None = None


class Schema:
    """A table's columns and their fields. It holds no reader, so ranks can send it to others."""

    def __init__(
        self, table: Reader, fields: Sequence[Field] = (), missing_words: Sequence[str] = ()
    ) -> None:
        self.label, self.is_named, self.is_judged = table.label, table.is_named, table.is_judged
        self.fields, self.is_text = list(fields or table.fields), table.is_text
        self.guesses_types, self.head_rows = table.guesses_types, table.head_rows
        self.missing_words = missing_words  # the words that the user declared missing
        self.heads: dict[int, Floats] = {}  # the first values of some columns; see `look_at`
        self.places: list[Place] = []
        self.beside: dict[str, Place] = {}  # ids that are stored outside the table's columns
        self.vectors: dict[str, range] = {}
        names: list[str] = []
        for number, field in enumerate(self.fields):
            if field.kind == reader.BESIDE:
                self.beside[field.name] = Place(number)
                continue
            if field.name and field.members:
                self.vectors[field.name] = range(len(names), len(names) + len(field.members))
            self.places += [Place(number, n) for n in range(len(field.members))] or [Place(number)]
            names += field.members or [field.name]
        self.names = distinct_names(names)
        self._columns = {name: column for column, name in enumerate(self.names)}

    def field_of(self, column: int) -> Field:
        return self.fields[self.places[column].field]

    def title_of(self, column: int) -> str:
        """Return the name of the vector that a column is in, or else the column's own name."""
        field = self.field_of(column)
        return (
            field.name
            if field.name in self.vectors and not field.is_position
            else self.names[column]
        )

    def lookup(self, name: str) -> list[int]:
        """Return the columns of that name, if any. Case is ignored where that is unambiguous."""
        if name in self._columns:
            return [self._columns[name]]
        if name in self.vectors:
            return list(self.vectors[name])
        if f"{name}_0" in self._columns:  # a vector's columns, as a store keeps them
            members = (self._columns.get(f"{name}_{place}", -1) for place in count())
            return list(takewhile(lambda column: column >= 0, members))
        alike = [each for each in (*self.names, *self.vectors) if each.lower() == name.lower()]
        return self.lookup(alike[0]) if len(alike) == 1 else []

    def find(self, wanted: Sequence[str]) -> list[int]:
        """Return the columns that `wanted` selects, each by name, else by number or range."""
        if by_role := self.find_angles(wanted):
            return by_role
        found = [column for each in wanted for column in self.lookup(each) or self._numbered(each)]
        if len(set(found)) < len(found):
            twice = next(column for column in found if found.count(column) > 1)
            raise InputError(f"the column {self.names[twice]!r} is named twice")
        return found

    def find_angles(self, wanted: Sequence[str]) -> list[int]:
        """Find two angles under other spellings, so that ra and dec find RAJ2000 and DEJ2000."""
        if len(wanted) != 2 or all(map(self.lookup, wanted)) or not (asked := angle_pairs(wanted)):
            return []
        pairs = [pair for pair in angle_pairs(self.names) if pair.is_sky == asked[0].is_sky]
        return self.in_order(pairs[0].columns, asked[0].order) if len(pairs) == 1 else []

    def in_order(self, pair: Iterable[int], order: str) -> list[int]:
        return sorted(pair, key=lambda column: order.index(ALONG[angle_in(self.names[column])]))

    def _numbered(self, text: str) -> range:
        if not (span := parse_span(text)):
            known = listing(map(repr, dict.fromkeys(map(self.title_of, range(len(self.names))))))
            raise InputError(f"{self.label} has no column {text!r}: it has {known}")
        first, last = span
        if not first <= last < len(self.names):
            known = f"its columns are 0 to {len(self.names) - 1}"
            raise InputError(f"{self.label} has no column {text}: {known}")
        return range(first, last + 1)

    def spell(self, columns: Sequence[int]) -> list[str]:
        """Return what `find` takes for these columns: names if they are few, or else numbers."""
        titles = list(dict.fromkeys(map(self.title_of, columns)))
        is_plain = not any("," in title or title[0] == "-" for title in titles)
        if self.is_named and is_plain and len(titles) <= MOST_LISTED:
            names = (
                titles if self.find(titles) == list(columns) else [self.names[n] for n in columns]
            )
            if len(names) <= MOST_LISTED:
                return names
        runs = (list(run) for _, run in groupby(enumerate(columns), lambda at: at[1] - at[0]))
        spans = ((run[0][1], run[-1][1]) for run in runs)
        return [f"{a}-{b}" if a < b or self.lookup(str(a)) else str(a) for a, b in spans]

    def look_at(self, table: Reader) -> None:
        """Fill in `heads` for the columns that might be coordinates, apart from vectors."""
        numbers = [
            number
            for number, field in enumerate(self.fields)
            if not (field.kind or field.notation or field.is_position or field.name in self.vectors)
        ]
        values = dict(zip(numbers, _first_rows(table, numbers), strict=True))
        for column, (field, member) in enumerate(self.places):
            if isinstance(head := values.get(field), np.ndarray):
                own = head if member is None else head[:, member]
                self.heads[column] = with_nan(own)


def describe_table(table: Reader, more_missing: Sequence[str]) -> Schema:
    """Build a table's schema, checking its text fields for numbers such as "[0.1, 0.2]"."""
    fields, missing = list(table.fields), MissingWords(more_missing)
    texts = [number for number, field in enumerate(fields) if field.kind == reader.TEXT]
    for number in texts if table.has_rows else ():
        request = Request([], [number])
        if table.buffer_bytes(request) <= _MOST_BUFFER_BYTES:
            (head,) = table.head(request)
            cells = head.decoded() if isinstance(head, Texts) else []
            fields[number] = _as_spelled(fields[number], list(filter(None, cells)), missing)
    return Schema(table, fields, more_missing)


def _as_spelled(field: Field, cells: list[str], missing: MissingWords) -> Field:
    """Reclassify a text field by its cells. Plain numbers may be names, so the user must opt in."""
    found = describe_cells(field.name, [cell for cell in cells if cell not in missing])
    if found.notation or (found.is_doubtful and "may be numbers" not in found.kind):
        return found
    if found.kind == reader.EMPTY:
        return found._replace(notation="plain")
    if found.kind:
        return field._replace(stand_in=found.stand_in)
    if found.dtype.kind != "f" and all(map(is_value, cells)):
        return found._replace(kind=reader.TEXT, notation="plain")
    return found._replace(kind="holds numbers as text", is_doubtful=True, notation="plain")


def _first_rows(table: Reader, numbers: list[int]) -> list[reader.Values | None]:
    if not numbers:
        return []
    if table.buffer_bytes(Request(numbers)) > _MOST_BUFFER_BYTES:
        half = len(numbers) // 2
        if not half or table.buffer_bytes(Request(numbers[:1])) > _MOST_BUFFER_BYTES:
            return [None] * len(numbers)
        return _first_rows(table, numbers[:half]) + _first_rows(table, numbers[half:])
    try:
        return list(table.head(Request(numbers)))
    except BadCell:  # the full read reports it, with its row
        return [None] * len(numbers)


def is_usable(field: Field) -> bool:
    return field.dtype != NO_NUMBERS
