"""Cleaned data as Parquet. From Parquet it keeps the schema, the metadata and the compression."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dtolf_mpi.io.cleaned.rows import Tables
from dtolf_mpi.io.geometry import metadata_of
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.reader import Reader
from dtolf_mpi.io.whole_rows import cell_bytes

_GROUP_BYTES = 2**24
_WIDTHS = {"INT32": 4, "INT64": 8, "FLOAT": 4, "DOUBLE": 8}
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZO": "SNAPPY"}  # pyarrow cannot write LZO


def write(draft: Path, path: Path, tables: Tables) -> None:
    schema = _with_geometry(_with_true_index(tables.schema, tables.rows))
    with (
        arrow().OSFile(os.fsencode(draft), "w") as file,
        arrow("parquet").ParquetWriter(file, schema, **_options(schema, tables.like)) as writer,
    ):
        for group in _row_groups(tables.each()):
            writer.write_table(group, len(group))


def _row_groups(tables: Iterator[Any]) -> Iterator[Any]:
    waiting, size = [], 0
    for table in filter(len, tables):
        waiting.append(table)
        if (size := size + cell_bytes(table)) >= _GROUP_BYTES:
            yield arrow().concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield arrow().concat_tables(waiting)


def _options(schema: Any, like: Reader) -> dict[str, Any]:
    """Compress as the first file does. A dictionary is slow to try, so only text gets a new one."""
    metadata = getattr(like, "metadata", None)
    if metadata is None or not metadata.num_row_groups:
        return {"use_dictionary": [f.name for f in schema if "string" in str(f.type)]}
    columns = list(map(metadata.row_group(0).column, range(metadata.num_columns)))
    codecs = {
        each.path_in_schema: _CODECS.get(each.compression, each.compression) for each in columns
    }
    return {
        "compression": codecs if len(set(codecs.values())) > 1 else next(iter(codecs.values())),
        "use_dictionary": [each.path_in_schema for each in columns if _gains_by_dictionary(each)],
    }


def _gains_by_dictionary(column: Any) -> bool:
    """Most writers try a dictionary for every column, which for measurements only costs time."""
    plain_bytes = _WIDTHS.get(column.physical_type, math.inf) * column.num_values
    return column.has_dictionary_page and column.total_uncompressed_size < plain_bytes


def _with_geometry(schema: Any) -> Any:
    """Make a table in memory that has shapes into GeoParquet, as geopandas expects."""
    found: dict[str, Any] = {}
    for field in schema:
        if (field.metadata or {}).get(b"ARROW:extension:name") == b"geoarrow.wkb":
            crs = (metadata_of(field, {}) or {}).get("crs")
            found[field.name] = {"encoding": "WKB", "geometry_types": [], "crs": crs}
    if not found:
        return schema
    notes = {"version": "1.0.0", "primary_column": next(iter(found)), "columns": found}
    return schema.with_metadata({b"geo": json.dumps(notes)} | (schema.metadata or {}))


def _with_true_index(schema: Any, rows: int) -> Any:
    """pandas stores an index like 0, 1, 2 as its range, which must match the number of rows."""
    metadata = dict(schema.metadata or {})
    if b"pandas" not in metadata:
        return schema
    notes = json.loads(metadata[b"pandas"])
    for index in notes.get("index_columns", ()):
        if isinstance(index, dict):
            index.update(start=0, stop=rows, step=1)
    return schema.with_metadata(metadata | {b"pandas": json.dumps(notes)})
