"""Plain columns in place of the structs, shapes and bytes that only Parquet can hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dtolf_mpi.io import reader
from dtolf_mpi.io.arrow_arrays import as_texts, is_null, plain
from dtolf_mpi.io.geometry import points_in
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import distinct_names
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.reader import Field
from dtolf_mpi.io.texts import Texts


def flattened(table: Any, fields: Sequence[Field]) -> Any:
    """Turn points into their coordinates, `a` of a struct `s` into `s.a`, and bytes into digits."""
    for field in fields:
        if field.is_position and field.members and field.name in table.column_names:
            place = table.column_names.index(field.name)
            cells = plain(table.column(place))
            points = points_in(getattr(cells, "storage", cells), len(field.members))
            table = table.remove_column(place)
            for at, (name, values) in enumerate(zip(field.members, points.T, strict=True), place):
                table = table.add_column(at, name, as_arrow(values))
    while any(map(arrow().types.is_struct, table.schema.types)):
        table = table.flatten()
    for field in fields:
        if field.kind in (reader.BYTES, reader.SHAPES) and field.name in table.column_names:
            place = table.column_names.index(field.name)
            if "binary" in str(getattr(kind := table[place].type, "storage_type", kind)):
                table = table.set_column(place, field.name, _digits(plain(table.column(place))))
    names = table.column_names
    return table if len(set(names)) == len(names) else table.rename_columns(distinct_names(names))


def _digits(cells: Any) -> Any:
    if getattr(cells.type, "extension_name", "") == "arrow.uuid":
        return cells
    texts = as_texts(cells)
    digits = as_arrow(Texts(2 * texts.edges, np.frombuffer(texts.data.data.hex().encode(), "u1")))
    return arrow("compute").if_else(as_arrow(is_null(cells)), arrow().nulls(len(cells)), digits)
