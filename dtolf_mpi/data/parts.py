"""One table of an input, and how its fields become points and ids."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Flags, common_dtype, is_masked, with_missing, with_nan
from dtolf_mpi.data.columns import Choice
from dtolf_mpi.data.schema import Place, Schema, is_usable
from dtolf_mpi.errors import InputError, listing
from dtolf_mpi.io import reader
from dtolf_mpi.io.names import to_degrees
from dtolf_mpi.io.notation import SAMPLE_BYTES, MissingWords, read_notation
from dtolf_mpi.io.reader import FLOAT, BadCell, Chunk, Field, Reader, Request, Values
from dtolf_mpi.io.text import WINDOWS
from dtolf_mpi.io.texts import Texts

_SAMPLE_CELLS = 128  # the most cells that are sampled from a column in each chunk


class Batch(NamedTuple):
    """The points, ids and sampled cells that are loaded from one chunk."""

    points: Array | None  # (row, column)
    ids: Sequence[Values] = ()
    samples: Sequence[Texts] = ()  # some cells of each watched column


class Part:
    def __init__(
        self,
        table: Reader,
        schema: Schema,
        choice: Choice,
        id_names: Sequence[str],
        more_missing: tuple[str, ...],
    ) -> None:
        """`schema` is the table's own, and `choice` was made for the input's first table."""
        self.reader, self.schema, self._missing = table, schema, MissingWords(more_missing)
        self.columns = _matching(schema, choice)
        self._ids = [_id_place(schema, choice.schema, name) for name in id_names]
        watched = (schema.lookup(choice.schema.names[column]) for column in choice.watched)
        self._watched = [schema.places[own[0]] if own else None for own in watched]
        self._seeks_digits = [
            choice.left_out[n].reason == reader.EMPTY or bool(choice.schema.field_of(n).stand_in)
            for n in choice.watched
        ]

        self._fields = self._fields_to_read(choice)
        self._factors = {n: to_degrees(f.name, f.unit) for n, f in self._fields.items() if f.unit}
        self._masks = _masks_of(schema, self._fields)
        self.request = self._request()

        places = [schema.places[column] for column in self.columns]
        runs = groupby(places, lambda place: place.field)
        self._runs = [(field, [place.member for place in run]) for field, run in runs]
        dtypes = (
            self._fields[n].dtype if self._factors.get(n, 1) == 1 else FLOAT for n, _ in places
        )
        self.dtype = common_dtype(dtypes)
        is_periodic = all(self._fields[field].periods for field, _ in self._runs)
        self.periods = tuple(self._fields[n].periods[at or 0] for n, at in places if is_periodic)
        self.projections = {self._fields[field].projection for field, _ in self._runs}
        self.binary_ids = [schema.fields[number].kind == reader.BYTES for number, _ in self._ids]

    def of(self, table: Reader) -> "Part":
        """Return a copy of this part that reads another table with the same fields."""
        other = copy(self)
        other.reader = table
        return other

    @property
    def is_points_only(self) -> bool:
        return not self._ids and not any(self._watched)

    @property
    def is_whole(self) -> bool:
        return self.columns == list(range(len(self.schema.names)))

    def chunks(self, start: int, stop: int, chunk_bytes: int) -> Iterator[Chunk]:
        return self.reader.read(start, stop, self.request._replace(chunk_bytes=chunk_bytes))

    def id_chunks(self, start: int, stop: int) -> Iterator[Chunk]:
        """Return chunks of ids only. This is for a store, whose points are read by partition."""
        if any(place not in self.schema.beside.values() for place in self._ids):
            raise InputError(f"the store {self.reader.label} has only the ids it was written with")
        request = Request([], [place.field for place in self._ids])
        return self.reader.read(start, stop, request) if self._ids else iter(())

    def load(self, chunk: Chunk) -> Batch:
        values, numbers = chunk.load(), self.request.numbers
        by_field = dict(zip(numbers, values, strict=False))
        cells = dict(zip(self.request.cells, values[len(numbers) :], strict=True))
        arrays = {n: self._numbers(n, by_field.get(n, cells.get(n)), cells) for n in self._fields}

        def extra(place: Place) -> Values:
            field, member = place
            return cells[field] if member is None else arrays[field][:, member]

        for field, _ in self._ids if self.reader.is_text else ():
            own = cells.get(field)
            if isinstance(own, Texts) and (row := own.first_undecodable()) is not None:
                raise BadCell(row, field, "this is not UTF-8", WINDOWS)
        samples = [
            _sample(extra(place), seeks_digits) if place else Texts.of([])
            for place, seeks_digits in zip(self._watched, self._seeks_digits, strict=True)
        ]
        points = _side_by_side([_members(arrays[field], own) for field, own in self._runs])
        return Batch(points, list(map(extra, self._ids)), samples)

    def name_column(self, field: int, member: int | None = None) -> str:
        places = enumerate(self.schema.places)
        column = next(n for n, at in places if at.field == field and member in (None, at.member))
        if not self.schema.is_named:
            return f"column {column}"
        is_whole = member is None and self.schema.fields[field].members
        return (
            f"column {self.schema.fields[field].name if is_whole else self.schema.names[column]!r}"
        )

    def _fields_to_read(self, choice: Choice) -> dict[int, Field]:
        """Return the fields to read as numbers: coordinates, and vectors with an id in them."""
        schema, fields = self.schema, {}
        for column, lead_column in zip(self.columns, choice.used, strict=True):
            own, lead = schema.field_of(column), choice.schema.field_of(lead_column)
            # In a later file's first rows, numbers may look like text, or hashes like numbers.
            is_hash = lead.notation == "hex" and schema.guesses_types and not own.notation
            if is_hash or not is_usable(own):
                own = lead._replace(name=own.name, members=())
            fields[schema.places[column].field] = own
        extras = filter(None, (*self._ids, *self._watched))
        return fields | {n: schema.fields[n] for n, member in extras if member is not None}

    def _request(self) -> Request:
        """Build the reader's request. A field in a notation is read as text and parsed later."""
        stored, extras = self.reader.fields, filter(None, (*self._ids, *self._watched))
        spelled = [n for n, own in self._fields.items() if own.notation or not is_usable(stored[n])]
        cells = [*spelled, *(n for n, member in extras if member is None), *self._masks.values()]
        return Request([n for n in self._fields if n not in spelled], list(dict.fromkeys(cells)))

    def _numbers(self, number: int, values: Values | None, cells: dict[int, Values]) -> Array:
        assert values is not None
        if isinstance(values, Texts):
            field = self._fields[number]
            try:
                values = read_notation(values, field, self._missing)
            except BadCell as fault:
                raise BadCell(fault.row, number, fault.fault, *fault.answers) from None
        if number in self._masks:
            values = with_missing(values, _are_true(cells[self._masks[number]]))
        factor = self._factors.get(number, 1)
        return values if factor == 1 else with_nan(values) * factor


def _matching(schema: Schema, choice: Choice) -> list[int]:
    """Find the chosen columns in another table: by name if both have names, else by position."""
    lead = choice.schema
    if schema is lead:
        return choice.used
    if not (schema.is_named and lead.is_named):
        if len(schema.names) != len(lead.names):
            raise InputError(
                f"{schema.label} has {len(schema.names)} columns, "
                f"but {lead.label} has {len(lead.names)}"
            )
        return choice.used
    for name in set(schema.vectors) & set(map(lead.title_of, choice.used)):
        if (width := len(schema.vectors[name])) != (first := len(lead.vectors.get(name, "."))):
            raise InputError(
                f"{name!r} has {width} values in {schema.label}, but {first} in {lead.label}"
            )
    found = schema.find_angles(choice.names) or [
        n for name in choice.names for n in schema.lookup(name)
    ]
    if len(found) != len(choice.used):
        lacking = listing(repr(name) for name in choice.names if len(schema.lookup(name)) != 1)
        raise InputError(f"{schema.label} has no column {lacking}, unlike {lead.label}")
    return found


def _id_place(schema: Schema, lead: Schema, name: str) -> Place:
    if name in schema.beside:
        return schema.beside[name]
    by_place = not (schema.is_named and lead.is_named) and name not in lead.beside
    columns = lead.lookup(name) if by_place else schema.lookup(name)
    if len(columns) != 1:
        raise InputError(f"{schema.label} has no id {name!r}, unlike {lead.label}")
    return schema.places[columns[0]]


def _masks_of(schema: Schema, fields: dict[int, Field]) -> dict[int, int]:
    """Map each field to the field with its mask. astropy saves the mask of `a` as `a.mask`."""
    truths = {each.name: n for n, each in enumerate(schema.fields) if each.kind == reader.TRUTH}
    names = {number: f"{field.name}.mask" for number, field in fields.items()} if truths else {}
    return {number: truths[name] for number, name in names.items() if name in truths}


def _are_true(values: Values) -> Flags:
    if isinstance(values, Texts):
        return np.asarray(values.beginnings(np.arange(len(values)), 1), "S1") == b"T"
    return np.asarray(values, np.bool_)


def _members(values: Array, members: list[int | None]) -> Array:
    if values.ndim == 1:
        return values[:, None]
    return values if members == list(range(values.shape[1])) else values.take(members, axis=1)  # type: ignore[arg-type]


def _side_by_side(arrays: list[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    values = np.concatenate(list(map(np.asarray, arrays)), axis=1)
    if not any(map(is_masked, arrays)):
        return values
    return with_missing(values, np.concatenate(list(map(np.ma.getmaskarray, arrays)), axis=1))


def _sample(values: Values, seeks_digits: bool) -> Texts:
    """Sample cells evenly. With `seeks_digits`, sample only cells with a digit, however rare."""
    if not isinstance(values, Texts):
        rows = np.flatnonzero(np.isfinite(np.asarray(values)) & ~getattr(values, "mask", np.False_))
        return Texts.of_array(values[rows[:: len(rows) // _SAMPLE_CELLS + 1]])
    if seeks_digits:
        digits = np.flatnonzero(values.data - np.uint8(ord("0")) < 10)
        rows = (
            np.unique(
                values.edges.searchsorted(digits[:: len(digits) // _SAMPLE_CELLS + 1], "right")
            )
            - 1
        )
    else:
        rows = np.arange(0, len(values), len(values) // _SAMPLE_CELLS + 1)
    return values.beginnings(rows, SAMPLE_BYTES)
