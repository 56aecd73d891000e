"""The public functions."""

from __future__ import annotations  # so that help() shows the short names of types

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dtolf_mpi.arguments import parse_top
from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.memory import index_of
from dtolf_mpi.kernels import jit
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.parallel.job import Job, Resources
from dtolf_mpi.parallel.launcher import private_copy, refuse_lone_copies
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.results import Neighbours as Neighbours
from dtolf_mpi.results import Outliers as Outliers
from dtolf_mpi.results import Pairs as Pairs
from dtolf_mpi.results import decoded
from dtolf_mpi.runs import Run, S, require_same
from dtolf_mpi.search.neighbours import BYTES_A_NEIGHBOUR, NeighbourSettings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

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

    stats: File | None


def top_outliers(
    points: Table,
    k: int | ArrayLike = 20,
    top: int | str = 100,
    comm: Intracomm | None = None,
    *,
    duplicates: str = "distinct",
    rank_by: str = "lof",
    explain: bool = False,
    report: File | None = None,
    **options: Unpack[Options],
) -> Outliers:
    """The `top` locations by Local Outlier Factor, exactly. With `comm`, it is collective.

    Args:
        points: a path or several; an array shaped (row, column); a table of pandas, polars, Arrow
            or astropy; or a series of vectors.
        k: the neighbours that define a density. With several, the largest score counts.
        top: how many to list, or a share of the rows such as "0.1%".
        comm: each rank passes its own rows, which are numbered in rank order, or all pass the same
            paths. Every rank gets the whole list.
        duplicates: "distinct" counts locations towards k; "count" counts rows, as textbooks do.
        rank_by: "k-distance" lists the most isolated locations instead.
        explain: also find each outlier's neighbours, and the columns that set it apart.
        report: an .html file for an offline page of the results.
        options: see `Options`.

    Returns:
        The list, best first. `to_pandas()` gives it as the command's table.

    Raises:
        InputError: on every rank, for a bad argument or value, or where the input leaves a doubt.

    Example:
        >>> top_outliers([0.0, 0.1, 0.2, 0.3, 9.0], k=2, top=1).row.tolist()
        [4]
    """
    own = {"k": k, "duplicates": duplicates, "rank_by": rank_by, "report": report}
    with new_job(comm, options) as job:
        with job.team.collective_errors():
            length = parse_top(top)
        require_same(job.team, (length, explain))
        run = Run(job, {"points": points}, {**own, **options}, Settings)
        found = run.outliers(length, explain)
        run.finish()
    ids = {name: decoded(values) for name, values in found.ids.items()}
    return replace(found, ids=ids, index=_labels(run, 0, points, found.row))


def lof_scores(
    points: Table,
    k: int | ArrayLike = 20,
    comm: Intracomm | None = None,
    *,
    reference: Table | None = None,
    duplicates: str = "distinct",
    **options: Unpack[Options],
) -> Floats:
    """The Local Outlier Factor of every row, exactly. With `comm`, it is collective.

    Args:
        points, k, comm, duplicates, options: as for `top_outliers`.
        reference: score each row among these rows alone, as a new point.

    Returns:
        One score a row, in row order, and NaN for a row that was dropped. With `comm`, those of
        this rank's own rows; or, for paths, of a run of rows that follows the previous rank's.

    Example:
        >>> lof_scores([0.0, 1.0, 2.0, 3.0], k=1).tolist()
        [1.0, 1.0, 1.0, 1.0]
    """
    sources = {"points": points} | ({} if reference is None else {"reference": reference})
    with new_job(comm, options) as job:
        run = Run(job, sources, {"k": k, "duplicates": duplicates, **options}, Settings)
        starts = run.datasets[0].input_starts
        job.budget.set_aside(8 * int(np.diff(starts).max()))
        start, stop = starts[job.team.rank : job.team.rank + 2]
        scores = np.empty(stop - start)
        for rows, (block,) in run.scores():
            scores[rows[0] - start : rows[-1] + 1 - start] = block.max(axis=1)
        run.finish()
    return scores


def closest_pairs(
    points: Table,
    top: int | None = None,
    comm: Intracomm | None = None,
    *,
    against: Table | None = None,
    within: float | str | None = None,
    distinct: bool = False,
    hashes: int | None = None,
    width: float | None = None,
    seed: int | None = None,
    report: File | None = None,
    **options: Unpack[Options],
) -> Pairs:
    """The first `top` pairs by (distance, row_a, row_b), exactly. With `comm`, it is collective.

    Args:
        points, comm, report: as for `top_outliers`.
        top: 100 by default, or with `within` no limit.
        against: a second input. Each pair then has one row of `points` and one of it.
        within: list only the pairs up to this distance. On a sphere it may have a unit, as in
            "50m" or "1arcsec", and the distances are then in that unit.
        distinct: list each location by its first row only, and no pair at distance 0.
        hashes, width, seed: the signatures of "lsh"; by default 64, chosen from the data, and 0.
        options: see `Options`. `metric` may also be "hamming" (the share of columns that differ),
            "bits" (the bits that differ between packed integers) or "lsh" (hamming between
            signatures).

    Returns:
        The pairs, nearest first. `groups()` joins them into connected groups.

    Example:
        >>> pairs = closest_pairs([0.0, 5.0, 0.5], top=1)
        >>> pairs.row_a.tolist(), pairs.row_b.tolist(), pairs.distance.tolist()
        ([0], [2], [0.5])
    """
    sources = {"points": points} | ({} if against is None else {"against": against})
    own = {"top": top, "within": within, "distinct": distinct, "report": report}
    own |= {"hashes": hashes, "width": width, "seed": seed}
    with new_job(comm, options) as job:
        run = Run(job, sources, {**own, **options}, PairSettings)
        blocks = list(run.pairs(is_for_all=True)[1])
        run.finish()
    table = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    row_a, row_b, distance = map(table.pop, ("row_a", "row_b", "distance"))
    return Pairs(
        row_a,
        row_b,
        distance,
        euclidean=table.pop("euclidean", None),
        width=run.settings.width,
        crossing=against is not None,
        unit=run.settings.metric.unit,
        ids={name: decoded(values) for name, values in table.items()},
        index_a=_labels(run, 0, points, row_a),
        index_b=_labels(run, -1, points if against is None else against, row_b),
    )


def nearest_neighbours(
    points: Table,
    k: int = 20,
    comm: Intracomm | None = None,
    *,
    against: Table | None = None,
    within: float | str | None = None,
    hashes: int | None = None,
    width: float | None = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> Neighbours:
    """Each row's first `k` other rows by (distance, row), exactly. With `comm`, it is collective.

    Args:
        points, comm: as for `top_outliers`.
        k: how many for each row. Copies count, at distance 0.
        against: a second input, among whose rows the neighbours are then found.
        within: list only the neighbours up to this distance, which may have a unit as in "50m".
        hashes, width, seed, options: as for `closest_pairs`.

    Returns:
        `neighbour` and `distance`, shaped (row, k) and padded with -1 and infinity. `to_scipy()`
        gives them as a sparse matrix. With `comm`, they are those of this rank's rows, as in
        `lof_scores`.

    Example:
        >>> found = nearest_neighbours([0.0, 5.0, 0.5], k=2)
        >>> found.neighbour[0].tolist(), found.distance[0].tolist()
        ([2, 1], [0.5, 5.0])
    """
    sources = {"points": points} | ({} if against is None else {"against": against})
    own = {"k": k, "within": within, "hashes": hashes, "width": width, "seed": seed}
    with new_job(comm, options) as job:
        return collect_neighbours(Run(job, sources, {**own, **options}, NeighbourSettings), sources)


def collect_neighbours(run: Run[NeighbourSettings], sources: Mapping[str, Table]) -> Neighbours:
    """Collective. This rank's whole result, which must fit the budget."""
    job, k, starts = run.job, run.settings.k, run.datasets[0].input_starts
    job.budget.set_aside(BYTES_A_NEIGHBOUR * k * int(np.diff(starts).max()))
    job.budget.require(0, "a result of so many neighbours")
    start, stop = starts[job.team.rank : job.team.rank + 2].tolist()
    table: dict[str, Array] = {"neighbour": np.empty((stop - start, k), np.int64)}
    table["distance"] = np.empty((stop - start, k))
    for rows, block in run.neighbours(out=list(table.values())):
        for name, values in block.items():
            if name not in table:
                table[name] = np.empty_like(values, shape=(stop - start, *values.shape[1:]))
            table[name][rows[0] - start : rows[-1] + 1 - start] = values
    run.finish()
    labels = [index_of(source) for source in sources.values()]
    return Neighbours(
        table.pop("neighbour"),
        table.pop("distance"),
        target_rows=int(run.datasets[-1].input_starts[-1]),
        first_row=start,
        unit=run.settings.metric.unit,
        ids={name: decoded(values) for name, values in table.items()},
        index=labels[0],
        target_index=None if job.team.comm else labels[-1],
    )


def new_job(comm: Intracomm | None, options: Mapping[str, Any]) -> Job:
    """Collective. A job for a call from Python, once its keywords are known to exist."""
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if comm is not None:
        if not hasattr(comm, "Alltoallv"):
            raise InputError(f"comm must be an mpi4py communicator, not {comm!r}")
        refuse_lone_copies()
        comm = private_copy(comm)
    team = Team(comm, shared_errors=Exception)  # a library may not abort its caller's job
    logging.getLogger(jit.__name__).disabled = team.rank > 0  # one rank tells of compiling
    return Job(team)


def _labels(run: Run[S], number: int, points: Table, rows: Ints) -> Any:
    """Collective. The index labels of some rows of an input, if pandas holds all of its rows."""
    job, index = run.job, index_of(points)
    start, stop = run.datasets[number].input_starts[job.team.rank : job.team.rank + 2]
    if job.team.reduce(int(index is None and start < stop)):
        return None
    places = np.flatnonzero((start <= rows) & (rows < stop))
    own = None if index is None else (places, index.take(rows[places] - start))
    places_of, (first, *others) = zip(*filter(None, job.team.allgather(own)), strict=True)
    return first.append(others).take(np.argsort(np.concatenate(places_of)))
