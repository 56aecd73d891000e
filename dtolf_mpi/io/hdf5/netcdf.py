"""What NetCDF's attributes say about a variable. Other HDF5 files borrow them too."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtolf_mpi.io import reader
from dtolf_mpi.io.arrays import Packing
from dtolf_mpi.io.names import angle_in

_DEFAULT_FILLS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
_DEFAULT_FILLS |= {"i8": -9223372036854775806, "u8": 18446744073709551614}
_BOUNDS = re.compile(r".*_(bnds|bounds)")


def is_netcdf(path: Path, file: h5py.File) -> bool:
    return path.suffix.lower() in (".nc", ".nc4") or "_NCProperties" in file.attrs


def is_auxiliary(name: str, dataset: h5py.Dataset) -> bool:
    """Return whether a dataset is a dimension without values, or another variable's cell bounds."""
    is_dimension = _text(dataset, "NAME").startswith("This is a netCDF dimension")
    return is_dimension or (dataset.ndim > 1 and bool(_BOUNDS.fullmatch(name)))


def dimension_of(dataset: h5py.Dataset) -> str:
    """Return the name of a dataset's first axis, or an empty string."""
    if _is_dimension(dataset):
        return dataset.name.rpartition("/")[2]
    if "DIMENSION_LIST" in dataset.attrs and len(dataset.dims[0]):
        return dataset.dims[0][0].name.rpartition("/")[2]
    return ""


def kind_of(name: str, dataset: h5py.Dataset, is_netcdf: bool) -> str:
    """Return why the attributes rule a variable out as a coordinate, or an empty string."""
    if " since " in unit_of(dataset):
        return "dates"
    if "flag_meanings" in dataset.attrs or _text(dataset, "dtype") == "bool":
        return "a flag"
    if _text(dataset, "cf_role").endswith("_id"):
        return "an id, by its role"
    return reader.INDEX if is_netcdf and _is_dimension(dataset) and not angle_in(name) else ""


def unit_of(dataset: h5py.Dataset) -> str:
    return _text(dataset, "units")


def angle_by_unit(dataset: h5py.Dataset) -> str:
    """Return "latitude" or "longitude" if the unit says so by the CF conventions, or else ""."""
    found = re.fullmatch("degrees?_?(n|north|e|east)", unit_of(dataset).lower())
    return "" if not found else "latitude" if found[1][0] == "n" else "longitude"


def packing_of(dataset: h5py.Dataset, is_netcdf: bool) -> Packing:
    dtype = dataset.dtype
    fills = [*_numbers(dataset, "_FillValue"), *_numbers(dataset, "missing_value")]
    if is_netcdf and "_FillValue" not in dataset.attrs and dtype.str[1:] in _DEFAULT_FILLS:
        fills.append(_DEFAULT_FILLS[dtype.str[1:]])
    if dtype.kind == "f":  # the attribute may be of a wider type than the values
        with np.errstate(over="ignore"):
            fills = [dtype.type(fill) for fill in fills if not np.isnan(fill)]
    scale = float([*_numbers(dataset, "scale_factor"), 1][0])
    offset = float([*_numbers(dataset, "add_offset"), 0][0])
    is_unsigned = dtype.kind == "i" and _text(dataset, "_Unsigned").lower() == "true"
    valid = _valid_range(dataset) if is_netcdf and not is_unsigned else None
    return Packing(tuple(fills), scale, offset, is_unsigned, valid)


def _valid_range(dataset: h5py.Dataset) -> tuple[float, float] | None:
    """Return the valid stored range. Float limits on integers mean unpacked values: skip them."""

    def limits(attribute: str) -> list[Any]:
        found = _numbers(dataset, attribute)
        return [each for each in found if dataset.dtype.kind == "f" or isinstance(each, int)]

    both = limits("valid_range")
    low, high = both[:1] or limits("valid_min"), both[1:] or limits("valid_max")
    return ([*low, -np.inf][0], [*high, np.inf][0]) if low or high else None


def _is_dimension(dataset: h5py.Dataset) -> bool:
    return _text(dataset, "CLASS") == "DIMENSION_SCALE"


def _text(dataset: h5py.Dataset, attribute: str) -> str:
    value = dataset.attrs.get(attribute, "")
    value = value[0] if isinstance(value, np.ndarray) and value.shape == (1,) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _numbers(dataset: h5py.Dataset, attribute: str) -> list[Any]:
    values = np.ravel(dataset.attrs.get(attribute, ()))
    if values.dtype.kind in "iuf":
        return values.tolist()
    with suppress(ValueError):
        return [float(_text(dataset, attribute))]
    return []
