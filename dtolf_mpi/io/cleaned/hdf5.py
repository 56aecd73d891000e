"""Cleaned data as HDF5: a copy of an HDF5 input, or else a dataset for each column."""

from pathlib import Path

import h5py
import numpy as np

from dtolf_mpi.io.cleaned.hdf5_copy import copier
from dtolf_mpi.io.cleaned.records import Abilities, blocks_of, plain_width, plan_columns
from dtolf_mpi.io.cleaned.rows import PLAIN_NAME, Tables
from dtolf_mpi.io.names import distinct_names
from dtolf_mpi.io.output import for_hdf5

__all__ = ["copier", "write"]


def write(draft: Path, path: Path, tables: Tables) -> None:
    columns = plan_columns(tables, Abilities(fills="iu", ragged_text=True))
    blocks = blocks_of(tables, columns)
    if width := plain_width(tables, columns):
        columns = [columns[0]._replace(name=PLAIN_NAME, shape=(width,)), *columns[width:]]
        blocks = ([np.column_stack(block[:width]), *block[width:]] for block in blocks)
    links = distinct_names("_" if c.name == "." else c.name.replace("/", "_") for c in columns)
    with h5py.File(draft, "w", locking=False, track_order=True) as file:
        datasets, start = [], 0
        for link, column in zip(links, columns, strict=True):
            dtype = column.dtype
            if column.is_text:
                length = None if dtype.hasobject else dtype.itemsize
                dtype = h5py.string_dtype("utf-8" if column.is_utf8 else "ascii", length)
            datasets.append(file.create_dataset(link, (tables.rows, *column.shape), dtype))
            if column.unit:
                datasets[-1].attrs["units"] = column.unit
            if column.fill is not None:
                datasets[-1].attrs["_FillValue"] = dtype.type(column.fill)
        for block in blocks:
            for dataset, values in zip(datasets, block, strict=True):
                own = for_hdf5(values) if values.dtype.hasobject else values.view(dataset.dtype)
                dataset[start : start + len(values)] = own
            start += len(block[0])
