"""Cleaned data as HDF5: a copy of an HDF5 input, or else a dataset for each column."""

from pathlib import Path

import h5py

from dtolf_mpi.io.cleaned.hdf5_copy import copier
from dtolf_mpi.io.cleaned.records import Abilities, blocks_of, plan_columns, with_plain_array
from dtolf_mpi.io.cleaned.rows import Tables
from dtolf_mpi.io.output import for_hdf5, hdf5_links

__all__ = ["copier", "write"]


def write(draft: Path, path: Path, tables: Tables) -> None:
    columns = plan_columns(tables, Abilities(fills="iu", ragged_text=True))
    columns, blocks = with_plain_array(tables, columns, blocks_of(tables, columns))
    links = hdf5_links(column.name for column in columns)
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
