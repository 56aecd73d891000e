"""The columns that one table offers to a result, and how they relate to those that are searched."""

from collections import defaultdict
from typing import Any, NamedTuple

from dtolf_mpi.data.inputs import Input
from dtolf_mpi.data.parts import Part
from dtolf_mpi.io.arrays import ArrayReader
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import distinct_names
from dtolf_mpi.io.reader import Field
from dtolf_mpi.io.whole_rows import whole_schema
from dtolf_mpi.store.blocks import Store


class Offer(NamedTuple):
    """A column as the user has it. A vector or a record is one, though a search sees several."""

    place: int  # in `whole_schema`; a store's points follow its ids
    kind: Any  # its Arrow type
    members: list[str]  # its names in the table's `Schema`
    is_listed: bool  # whether the ids and the coordinates have all of it
    is_vector: bool = False
    geometry: Field | None = None  # if it is one coordinate of such a column of points


def has_other_columns(part: Part, source: Input) -> bool:
    """Return whether a table has more than ids and coordinates, without importing Arrow."""
    table, names = part.reader, {*part.schema.names, *part.schema.beside}
    if names - _listed(part, source):
        return True
    return isinstance(table, ArrayReader) and len(table.all_columns()) > len(table.fields)


def offers_of(part: Part, source: Input) -> dict[str, Offer]:
    schema, listed = part.schema, _listed(part, source)
    fields = list(whole_schema(part.reader))
    if isinstance(part.reader, Store):
        kind = arrow().from_numpy_dtype(part.reader.dtype.newbyteorder("="))
        fields += [arrow().field(name, kind) for name in schema.names]
    names = distinct_names(field.name for field in fields)
    owned, known = defaultdict[str, list[int]](list), set(names)
    for column, name in enumerate(schema.names):
        title = " ".join(schema.field_of(column).name.split())
        owners = (title, name) if schema.field_of(column).members else (name, title.split(".")[0])
        owned[next((each for each in owners if each in known), "")].append(column)
    offers = {}
    for place, (name, field) in enumerate(zip(names, fields, strict=True)):
        members = [schema.names[column] for column in owned[name]]
        first = schema.field_of(owned[name][0]) if members else None
        if first and first.is_position and len(members) > 1 and owned[name][0] in part.columns:
            for member in members:
                kind = arrow().float64()
                offers[member] = Offer(place, kind, members, member in listed, geometry=first)
        elif members or source.paths:  # a frame's index is no column, and labels results anyway
            is_listed = listed.issuperset(members or [name])
            offers[name] = Offer(place, field.type, members, is_listed, name in schema.vectors)
    return offers


def _listed(part: Part, source: Input) -> set[str]:
    return {*(part.schema.names[column] for column in part.columns), *source.shown_ids}
