"""Point clouds in LAS and LAZ files, through laspy."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, with_missing
from dtolf_mpi.errors import InputError, blaming_file
from dtolf_mpi.io.arrays import ArrayReader, Column, Slicer, StoredArray, field_of
from dtolf_mpi.io.libraries import optional
from dtolf_mpi.io.reader import FLOAT, Field, Hints, Reader


class Points(StoredArray):
    def __init__(self, path: Path) -> None:
        self._path, self._laspy = path, optional("laspy", f"reading {path}")
        with self.reading() as file:
            self.header = header = file.header
        self.shape, self.dtype = (header.point_count,), header.point_format.dtype()
        self.is_stream = header.are_points_compressed
        self.rereads = not self.is_stream
        if self.is_stream:
            optional("lazrs", f"reading {path}")
        elif path.stat().st_size < header.offset_to_point_data + self.shape[0] * self.row_bytes:
            raise InputError(f"{path} is damaged: it was cut short")

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize

    @contextmanager
    def opened(self) -> Iterator[Slicer]:
        with self.reading() as file:

            def read(start: int, stop: int) -> Any:
                if start != file.points_read:
                    file.seek(start)
                points = file.read_points(stop - start)
                if len(points) < stop - start:
                    raise InputError(f"{self._path} is damaged: it was cut short")
                return points

            yield read

    @contextmanager
    def reading(self, has_all_records: bool = False) -> Iterator[Any]:
        faults = OSError, ValueError, RuntimeError, self._laspy.LaspyException
        with (
            blaming_file(self._path, *faults),
            self._laspy.open(self._path, read_evlrs=has_all_records) as file,
        ):
            yield file


def open_las(path: Path, hints: Hints, like: Reader | None) -> Reader:
    table, points = ArrayReader(path), Points(path)
    header = points.header
    empty = optional("laspy", "LAS").ScaleAwarePointRecord.zeros(0, header=header)

    extras = (each for own in header.vlrs.get("ExtraBytesVlr") for each in own.extra_bytes_structs)
    gaps = {each.format_name(): each.no_data for each in extras if each.data_type}

    def column(name: str) -> Column:
        none = np.asarray(empty[name])
        field = field_of(name, none.dtype, none.shape[1:])
        no_data = gaps.get(name)

        def take(own: Any) -> Array:
            values = np.asarray(own[name])
            return values if no_data is None else with_missing(values, own.array[name] == no_data)

        return Column(field, (points,), take)

    position = Field("position", FLOAT, ("x", "y", "z"), is_position=True)
    others = [name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")]
    columns = [Column(position, (points,), _coordinates), *map(column, others)]
    table.findings = {"format": f"LAS {header.version}, point format {header.point_format.id}"}
    return table.set_columns(header.point_count, columns)


def _coordinates(points: Any) -> Array:
    return np.column_stack([np.asarray(points[name]) for name in "xyz"])
