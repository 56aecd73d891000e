"""The types of the arguments that all public functions take."""

from __future__ import annotations  # so that help() shows the short names of types

import os
from collections.abc import Iterable
from typing import Any, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from dtolf_mpi.parallel.job import Resources

File: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | int | Iterable[str | int]
# A path or a list of them; an array; or a table or series of pandas, polars, Arrow or astropy.
Table: TypeAlias = Any


class _Distances(TypedDict, total=False):
    metric: str
    engine: str
    scale: str | None
    resolution: float | None
    periodic: ArrayLike | None
    order: str | None


class _Reading(TypedDict, total=False):
    columns: Names | None
    id: Names | None
    against_columns: Names | None
    against_id: Names | None
    missing: str
    missing_values: float | str | Iterable[float | str] | None
    dataset: str | int | None
    format: str | None
    encoding: str | None
    header: int | str | None
    decimal: str | None
    total: str | None


class Options(_Distances, _Reading, Resources, total=False):
    """The keywords of every function. Each means what the command's option of that name does.

    columns: names, numbers or a vector's name. By default the numbers, but no ids or labels.
    id: one column or several to carry into the result.
    carry: "all", "none" or the names of further columns for the result. Lists of outliers and
        matches have all by default, and other results none.
    against_columns, against_id: for the second input, where its names differ.
    missing: "drop" leaves out the rows that have a missing value. The others keep their numbers.
    missing_values: further values that stand for missing ones, such as [-9999].
    dataset, format, encoding, header, decimal, total: for files; see docs/files.md.
    metric: "euclidean", "manhattan", "chebyshev", "cosine", "haversine" (degrees in, metres out)
        or "sky" (degrees). The last two are the default for columns named as their angles.
    order: "lat,lon", "lon,lat", "ra,dec" or "dec,ra", for angles without such names.
    scale: "standard", "robust" or "minmax", for each column over all ranks.
    resolution: snap values to a grid of this step first.
    periodic: the side of a periodic box, or one for each column; "none" ignores a snapshot's.
    engine: "boxes" or "blocks", which give the same result. By default, a sample decides.
    threads: per rank. By default, the cores that this process was given.
    memory: a cap on each rank's resident memory, such as "4G", the caller's own data included.
        By default, a share of what is free.
    scratch: the folder for what does not fit.
    checkpoint: a folder for finished work, from which a call that was killed resumes.
    stats: a .json file for counts, times and loads.

    Example:
        >>> options = Options(metric="manhattan", threads=1)
        >>> closest_pairs([[0, 0], [1, 2]], **options).distance.tolist()
        [3.0]
    """

    carry: Names | None
    stats: File | None
