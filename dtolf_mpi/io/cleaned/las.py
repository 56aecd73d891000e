"""Cleaned data as LAS or LAZ. From those, the header, its records and each point's bytes stay."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError, listing
from dtolf_mpi.io.cleaned.records import Abilities, Stored, blocks_of, plan_columns
from dtolf_mpi.io.cleaned.rows import Copier, Kept, Tables
from dtolf_mpi.io.las import Points
from dtolf_mpi.io.libraries import optional
from dtolf_mpi.io.reader import Reader

_log = logging.getLogger(__name__)
_NAME_BYTES, _MOST_EXTRAS, _MOST_STEPS = 32, 341, 2**31 - 2
_AXES = ("x", "y", "z"), ("longitude", "latitude", "z"), ("easting", "northing", "elevation")


def copier(readers: Sequence[Reader], path: Path) -> Copier | None:
    clouds = [Points(Path(reader.label)) for reader in readers]
    first = clouds[0].header
    are_alike = all(_fits_in(first, cloud.header) for cloud in clouds[1:])
    return partial(_copy, clouds, path) if are_alike else None


def _fits_in(first: Any, other: Any) -> bool:
    """Return whether the first header's integers can say exactly where the other's points are."""
    shifts = (other.offsets - first.offsets) / first.scales
    reach = np.abs([other.mins - first.offsets, other.maxs - first.offsets]) / first.scales
    return bool(
        other.point_format == first.point_format
        and (other.scales == first.scales).all()
        and (np.abs(shifts - np.rint(shifts)) < 1e-4).all()
        and reach.max() < _MOST_STEPS
    )


def _copy(clouds: Sequence[Points], path: Path, draft: Path, kept: Kept) -> None:
    with clouds[0].reading(has_all_records=True) as file:
        header = file.header
    # The index of a cloud-optimised file lists the places of its points, which move.
    for records in (header.vlrs, header.evlrs or []):
        records[:] = [record for record in records if record.user_id != "copc"]
    _save(draft, path, header, kept.of_arrays(clouds))


def _save(draft: Path, path: Path, header: Any, blocks: Iterable[Any]) -> None:
    laspy, is_compressed = optional("laspy", "LAS"), path.suffix.lower() == ".laz"
    faults = optional("lazrs", "LAZ").LazrsError if is_compressed else ()
    try:
        with draft.open("w+b") as file, laspy.LasWriter(file, header, is_compressed) as writer:
            for points in blocks:
                writer.write_points(points)
            if header.evlrs:
                writer.write_evlrs(header.evlrs)
    except faults as error:  # lazrs hides the system's cause
        raise OSError(f"cannot write {path}: {error}; the disk may be full") from None


def check(names: Sequence[str], is_named: bool, path: Path) -> None:
    for library in ("laspy", "lazrs")[: 1 + (path.suffix.lower() == ".laz")]:
        optional(library, f"writing {path}")
    _axes_in(names, is_named, path)


def _axes_in(names: Sequence[str], is_named: bool, path: Path) -> list[int]:
    lower = [name.lower() for name in names]
    is_plain = not is_named and "x3" not in lower
    for axes in [("x0", "x1", "x2")] if is_plain else _AXES:
        if set(axes) <= set(lower):
            return list(map(lower.index, axes))
    raise InputError(
        f"cannot write {path}: LAS needs the columns x, y and z, but the input has {listing(names)}"
    )


def write(draft: Path, path: Path, tables: Tables) -> None:
    laspy = optional("laspy", f"writing {path}")
    columns = plan_columns(tables, Abilities(needs_ranges=True))
    axes = _axes_in([column.name for column in columns], not tables.unnamed, path)
    header = _header([columns[axis] for axis in axes], columns, path)
    places = {n: _dimension(header, own) for n, own in enumerate(columns) if n not in axes}
    if lost := [repr(columns[n].name) for n, name in places.items() if not name]:
        _log.warning(f"{path} lacks the columns {listing(lost)}, which LAS cannot hold")
    error = 0.0

    def clouds() -> Iterator[Any]:
        nonlocal error
        for block in blocks_of(tables, columns):
            points = laspy.ScaleAwarePointRecord.zeros(len(block[0]), header=header)
            for name, axis in zip("xyz", axes, strict=True):
                points[name] = values = block[axis].astype(np.float64)
                error = max(error, _change(values, np.asarray(points[name])))
            for n, name in places.items():
                if name:
                    points[name] = block[n].astype(np.uint8) if block[n].dtype == bool else block[n]
            yield points

    _save(draft, path, header, clouds())
    if error:
        _log.warning(f"LAS stores x, y and z as integers, which moved them by up to {error:.1g}")


def _change(given: Array, stored: Array) -> float:
    """Return the largest change, beyond the last bits that scaling a decimal may cost."""
    errors = np.abs(stored - given)
    return float(errors.max()) if errors.max() > 4 * np.spacing(np.abs(given).max()) else 0.0


def _header(axes: list[Stored], columns: list[Stored], path: Path) -> Any:
    """Make a header whose scales are the finest powers of ten that reach all points."""
    if faulty := [axis.name for axis in axes if axis.has_gaps or axis.is_text or axis.shape]:
        raise InputError(
            f"cannot write {path}: LAS needs a number in every cell of {faulty[0]!r}, "
            "and rows with missing values are kept"
        )
    names = {column.name for column in columns}
    point_format = 8 if "nir" in names else 7 if "red" in names else 6
    header = optional("laspy", "LAS").LasHeader(point_format=point_format, version="1.4")
    bounds = np.array([(a.low, a.high) if a.low <= a.high else (0, 0) for a in axes], np.float64)
    header.offsets = np.rint(bounds.mean(axis=1))
    reaches = np.abs(bounds - header.offsets[:, None]).max(axis=1)
    scales = [float(f"1e{power}") for power in range(-9, 300)]
    header.scales = np.array([next(s for s in scales if r < s * _MOST_STEPS) for r in reaches])
    header.generating_software = "dtolf"
    return header


def _dimension(header: Any, column: Stored) -> str:
    """Return the dimension that holds a column, adding one if need be; or "" if none can."""
    own, name = header.point_format, column.name
    if column.is_text or column.shape not in ((), (2,), (3,)):
        return ""
    if name in own.standard_dimension_names and not column.shape:
        info = own.dimension_by_name(name)
        is_inside = column.dtype.kind != "f" and info.min <= column.low and column.high <= info.max
        if is_inside or (info.dtype == np.float64 and column.dtype.kind == "f"):
            return name
    while name in own.dimension_names or name in "xyz":
        name += "_"
    if len(name.encode()) > _NAME_BYTES or len(list(own.extra_dimensions)) == _MOST_EXTRAS:
        return ""
    code = {"b1": "u1", "f2": "f4"}.get(column.dtype.str[1:], column.dtype.str[1:])
    kind = f"{column.shape[0]}{code}" if column.shape else code
    header.add_extra_dim(optional("laspy", "LAS").ExtraBytesParams(name, kind))
    return name
