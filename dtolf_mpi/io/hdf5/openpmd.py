"""Particles in openPMD. Each lies at its position plus its offset, and both have a unit."""

from pathlib import Path

import h5py

from dtolf_mpi.arrays import Floats, as_floats
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.arrays import Column, StoredArray
from dtolf_mpi.io.hdf5.virtual import array_of
from dtolf_mpi.io.reader import FLOAT, Field


def is_position(group: h5py.Group) -> bool:
    return "openPMD" in group.file.attrs and group.name.endswith("/position")


def position_columns(path: Path, group: h5py.Group) -> tuple[int, list[Column]]:
    """Return the number of particles, and a column for each axis in SI units."""
    terms = {axis: [group[axis], group.parent.get(f"positionOffset/{axis}")] for axis in group}
    terms = {axis: [term for term in own if term is not None] for axis, own in terms.items()}
    stored = [term for own in terms.values() for term in own if isinstance(term, h5py.Dataset)]
    if len({dataset.shape for dataset in stored}) != 1 or stored[0].ndim != 1:
        raise InputError(f"{path}: {group.name} and its offsets are not columns of one length")
    return len(stored[0]), [_column(path, axis, own) for axis, own in terms.items()]


def _column(path: Path, axis: str, terms: list[h5py.Dataset | h5py.Group]) -> Column:
    """Sum an axis's terms. A constant term is stored as a group, with its value as an attribute."""
    arrays: list[StoredArray] = []
    units, constant = [], 0.0
    for term in terms:
        unit = float(term.attrs.get("unitSI", 1))
        if isinstance(term, h5py.Group):
            constant += float(term.attrs["value"]) * unit
        else:
            arrays.append(array_of(path, term.name, term))
            units.append(unit)

    def take(*slices: Floats) -> Floats | float:
        scaled = (as_floats(own) * unit for own, unit in zip(slices, units, strict=True))
        return sum(scaled, 0.0) + constant

    return Column(Field(axis, FLOAT, is_position=True), tuple(arrays), take)
