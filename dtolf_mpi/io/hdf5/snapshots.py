"""Snapshots of Gadget, SWIFT and their relatives: numbered files, with a group for each type."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtolf_mpi.errors import Answer, InputError, Question
from dtolf_mpi.io.hdf5.files import reading

_log = logging.getLogger(__name__)
_PIECE = re.compile(r"(.*)\.([0-9]+)\.(?:hdf5|h5)")
PARTICLE_TYPE = re.compile(r"/?PartType([0-9]+)")


def arrange_snapshot(paths: Sequence[Path], name: str | None) -> tuple[list[Path], str | None]:
    """Return a snapshot's files in order and the dataset to read. Other inputs pass unchanged."""
    with reading(paths[0]) as file:
        header = dict(file["Header"].attrs) if "Header" in file else {}
        if "NumPart_ThisFile" not in header and not _types_in(file):
            return list(paths), name
    paths = in_order(paths)
    if len(paths) < (count := int(np.max(header.get("NumFilesPerSnapshot", 1)))):
        _log.info(f"reading {len(paths)} of the snapshot's {count} files")
    types, claims = {}, {}
    for path in paths:
        with reading(path) as file:
            types[path] = _types_in(file)
            claims[path] = file["Header"].attrs.get("NumPart_ThisFile", ()) if header else ()
    if not name:
        names = [f"PartType{n}/Coordinates" for n in sorted(set().union(*types.values()))]
        if len(names) > 1:
            answers = (Answer({"dataset": name}) for name in names)
            raise Question(f"{paths[0]} is a snapshot of several types of particle", *answers)
        name = names[0] if names else None
    if not name or not (match := PARTICLE_TYPE.match(name)):
        return list(paths), name
    number = int(match[1])
    for path in paths:
        if number not in types[path] and any(claims[path][number : number + 1]):
            raise InputError(f"{path} lacks the group PartType{number}, which its header counts")
    return [path for path in paths if number in types[path]] or list(paths), name


def in_order(paths: Sequence[Path]) -> Sequence[Path]:
    """Sort the files of one snapshot by their numbers. A shell puts 10 before 2."""
    pieces = {path: piece for path in paths if (piece := _PIECE.fullmatch(str(path)))}
    if len(pieces) == len(paths) and len({piece[1] for piece in pieces.values()}) == 1:
        return sorted(paths, key=lambda path: int(pieces[path][2]))
    return paths


def box_of(dataset: h5py.Dataset) -> tuple[float, ...]:
    """Return each column's period for a snapshot's coordinates, or (). An open side is inf."""
    group, _, name = dataset.name.rpartition("/")
    if name != "Coordinates" or not PARTICLE_TYPE.fullmatch(group) or "Header" not in dataset.file:
        return ()
    sides, columns = np.ravel(dataset.file["Header"].attrs.get("BoxSize", 0)), dataset.shape[-1]
    if not (sides > 0).any():
        return ()
    return tuple(np.resize(np.where(sides > 0, sides, np.inf), columns).astype(float).tolist())


def recount(file: h5py.File) -> None:
    """Make the header of a snapshot count the particles that its file has, as the only file."""
    if "Header" not in file or "NumPart_ThisFile" not in (header := file["Header"].attrs):
        return
    counts = np.zeros(len(header["NumPart_ThisFile"]), np.int64)
    for number in _types_in(file):
        if number < len(counts):
            arrays = (d for d in file[f"PartType{number}"].values() if getattr(d, "shape", ()))
            counts[number] = max(map(len, arrays), default=0)
    is_split = "NumPart_Total_HighWord" in header
    truths: dict[str, Any] = {
        "NumPart_ThisFile": counts,
        "NumPart_Total": counts % 2**32 if is_split else counts,
        "NumPart_Total_HighWord": counts >> 32,
        "TotalNumberOfParticles": counts,
        "NumFilesPerSnapshot": 1,
        "ThisFile": 0,
    }
    for name in filter(header.__contains__, truths):
        header.modify(name, np.broadcast_to(truths[name], np.shape(header[name])))


def _types_in(file: h5py.File) -> set[int]:
    """Return the particle types in a file, ignoring the empty groups that some writers leave."""
    matches = (PARTICLE_TYPE.fullmatch(key) for key in file if isinstance(key, str))
    return {int(match[1]) for match in matches if match and len(file[match[0]])}
