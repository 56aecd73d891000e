"""All columns of any reader as Arrow tables, for outputs that hand the user's own cells back.

Rows are numbered as the loader numbers them. A chunk always knows how many it has, so one that is
not wanted need not be loaded.

A CSV file declares no types, and its first rows prove nothing about the rest. Its cells therefore
arrive as the text that was written, in columns that `column_types.is_untyped` recognises. Chunks of
JSON lines, and the files of one input, may differ in their columns too. `column_types` gives any
such tables one schema that loses nothing:

    schema = Survey.of(tables).schema()
    tables = [conform(table, schema) for table in tables]
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from dtolf_mpi.io.arrow_arrays import as_texts
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import distinct_names
from dtolf_mpi.io.reader import Chunk, Reader


def whole_schema(reader: Reader) -> Any:
    """Return the `pyarrow.Schema` of all columns, with distinct names, without reading the rows.

    A vector is one column of lists, and a unit is in its field's metadata under "unit". For JSON
    lines these are the columns of the first rows. A store has only its ids, since its points are
    not in the order of the rows.
    """
    return _with_distinct_names(reader.arrow_schema())


def read_whole(
    reader: Reader, start: int, stop: int, names: Sequence[str] | None = None
) -> Iterator[Chunk]:
    """Yield the chunks of `Reader.read`, but each loads a list of one `pyarrow.Table`.

    It has the columns `names` of `whole_schema`, or else all.
    """
    if names is None:
        columns = None
    else:
        places = {name: place for place, name in enumerate(whole_schema(reader).names)}
        columns = [places[name] for name in names]
    for chunk in reader.read_arrow(start, stop, columns):
        yield chunk._replace(load=partial(_load, chunk, names))


def cell_bytes(table: Any) -> int:
    """Estimate a table's size from its cells alone, however they are laid out in memory."""
    return sum(_bytes_in(cells) for column in table.columns for cells in column.chunks)


def _bytes_in(cells: Any) -> int:
    types, cells = arrow().types, getattr(cells, "storage", cells)
    if types.is_struct(cells.type):
        return sum(map(_bytes_in, cells.flatten()))
    if types.is_nested(cells.type) and not types.is_map(cells.type):
        return _bytes_in(cells.flatten())
    is_text = str(cells.type).removeprefix("large_") in ("string", "binary")
    return 8 * len(cells) + (len(as_texts(cells).data) if is_text else 0)


def _load(chunk: Chunk, names: Sequence[str] | None) -> list[Any]:
    table: Any = chunk.load()[0]
    names = list(names or _with_distinct_names(table.schema).names)
    return [table if names == table.column_names else table.rename_columns(names)]


def _with_distinct_names(schema: Any) -> Any:
    if all(schema.names) and len(set(schema.names)) == len(schema):
        return schema
    fields = zip(schema, distinct_names(schema.names), strict=True)
    return arrow().schema([field.with_name(name) for field, name in fields], schema.metadata)
