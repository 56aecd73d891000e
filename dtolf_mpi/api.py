"""The public functions."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dtolf_mpi.arguments import parse_top
from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import plain_names
from dtolf_mpi.io.source import ArraySource
from dtolf_mpi.kernels import jit
from dtolf_mpi.lof.job import rank_outliers, score_rows
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.pairs.job import find_pairs
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.parallel.launcher import private_copy, refuse_lone_copies
from dtolf_mpi.parallel.resources import Resources, use_resources
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.geometry import Geometry
from dtolf_mpi.partition.reading import Rows, read_own
from dtolf_mpi.partition.share import Share
from dtolf_mpi.results import Outliers as Outliers
from dtolf_mpi.results import Pairs as Pairs
from dtolf_mpi.survey.explaining import explain as explain_outliers

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

G = TypeVar("G", bound=Geometry)


class _Distances(TypedDict, total=False):
    metric: str
    engine: str
    scale: str | None
    resolution: float | None
    periodic: ArrayLike | None
    order: str | None


class Options(_Distances, Resources, total=False):
    """What all three functions take.

    metric: "euclidean", "manhattan", "chebyshev", "cosine" or "haversine", which takes degrees and
        gives metres. By default haversine for columns named as latitude and longitude.
    order: "lat,lon" or "lon,lat", for haversine on columns without such names.
    scale: "standard", "robust" or "minmax", for each column over all ranks.
    resolution: snap values to a grid of this step first.
    periodic: the side of a periodic box, or one for each column.
    engine: "boxes" or "blocks", which give the same result. By default, a sample decides.
    threads: per rank. By default, the cores that this process was given.
    memory: a cap on each rank's resident memory, such as "4G", the caller's own data included.
        By default, a share of what is free.
    scratch: the folder for what does not fit.
    checkpoint: a folder for finished work, from which a call that was killed resumes.
    """


def top_outliers(
    points: ArrayLike,
    k: int | ArrayLike = 20,
    top: int | str = 100,
    comm: "Intracomm | None" = None,
    *,
    duplicates: str = "distinct",
    rank_by: str = "lof",
    explain: bool = False,
    **options: Unpack[Options],
) -> Outliers:
    """The `top` locations by Local Outlier Factor, exactly.

    Args:
        points: real numbers, shaped (row, column), or a DataFrame.
        k: the neighbours that define a density. With several, the largest score counts.
        top: how many to list, or a share of the rows such as "0.1%".
        comm: makes the call collective. Each rank passes its own rows, which are numbered in rank
            order, and every rank gets the whole list.
        duplicates: "distinct" counts locations towards k; "count" counts rows, as textbooks do.
        rank_by: "k-distance" lists the most isolated locations instead.
        explain: also find each outlier's neighbours, and the columns that set it apart.
        options: see `Options`.

    Raises:
        InputError: on every rank, for a bad argument or value.
    """
    settings_with = partial(Settings, k, duplicates, rank_by)
    (share,), settings = prepare(
        comm, {"points": points}, options, settings_with, lambda: (parse_top(top), explain)
    )
    outliers = find_outliers(share, settings, parse_top(top), explain)
    share.team.checkpoint.discard()
    return outliers


def lof_scores(
    points: ArrayLike,
    k: int | ArrayLike = 20,
    comm: "Intracomm | None" = None,
    *,
    reference: ArrayLike | None = None,
    duplicates: str = "distinct",
    **options: Unpack[Options],
) -> Floats:
    """The Local Outlier Factor of every row, exactly; with `comm`, of this rank's rows.

    With `reference`, each row is scored among those rows alone, as a new point. The other
    arguments are those of `top_outliers`.
    """
    inputs = {"points": points} | ({} if reference is None else {"reference": reference})
    shares, settings = prepare(comm, inputs, options, partial(Settings, k, duplicates))
    scores = collect_scores(shares[0], settings, *shares[1:])
    shares[0].team.checkpoint.discard()
    return scores


def closest_pairs(
    points: ArrayLike,
    top: int | None = None,
    comm: "Intracomm | None" = None,
    *,
    against: ArrayLike | None = None,
    within: float | None = None,
    distinct: bool = False,
    hashes: int | None = None,
    width: float | None = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> Pairs:
    """The first `top` pairs of rows by (distance, row_a, row_b), exactly.

    Args:
        top: 100 by default, or with `within` no limit.
        against: a second input. Each pair then has one row of `points` and one of it.
        within: list only the pairs up to this distance.
        distinct: list each location by its first row only, and no pair at distance 0.
        hashes, width, seed: the signatures of "lsh"; by default 64, chosen from the data, and 0.
        options: see `Options`. `metric` may also be "hamming" (the share of columns that differ),
            "bits" (the bits that differ between packed integers) or "lsh" (hamming between
            signatures).

    The other arguments are those of `top_outliers`.
    """
    inputs = {"points": points} | ({} if against is None else {"against": against})
    settings_with = partial(PairSettings, top, within, distinct, hashes, width, seed)
    shares, settings = prepare(comm, inputs, options, settings_with)
    pairs = collect_pairs(shares, settings)
    shares[0].team.checkpoint.discard()
    return pairs


def prepare(
    comm: "Intracomm | None",
    inputs: Mapping[str, ArrayLike],
    options: Options,
    settings_with: Callable[..., G],
    others: Callable[[], object] = tuple,
) -> tuple[list[Share], G]:
    """Collective. Check a call's arguments, which with `others` must be the same on all ranks."""
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if comm is not None:
        if not hasattr(comm, "Alltoallv"):
            raise InputError(f"comm must be an mpi4py communicator, not {comm!r}")
        refuse_lone_copies()
        comm = private_copy(comm)
    team = Team(comm, shared_errors=Exception)  # a library may not abort its caller's job
    logging.getLogger(jit.__name__).disabled = team.rank > 0  # one rank tells of compiling
    given: dict[str, Any] = {"metric": "auto", **options}
    use_resources(team, **{name: given.pop(name, None) for name in Resources.__annotations__})
    with team.collective_errors():
        sources = {name: ArraySource(points) for name, points in inputs.items()}
        settings = settings_with(**given)
        if settings.uses_vectors:
            # A batch of new rows may be too small to judge, so a reference decides alone.
            for source in [sources["reference"]] if "reference" in sources else sources.values():
                source.refuse_ids()
        arguments = settings, others(), list(sources)
    first = team.broadcast(arguments)
    with team.collective_errors():
        if arguments != first:
            raise InputError(f"rank {team.rank} passed {arguments}, but rank 0 passed {first}")
    shares = [read_own(team, source, name) for name, source in sources.items()]
    # A rank with no rows may know no names.
    holders = [int(np.flatnonzero(np.diff(share.starts))[0]) for share in shares]
    own_names = [source.column_names for source in sources.values()]
    settings.adopt(*map(team.broadcast, own_names, holders))
    return shares, settings


def collect_scores(rows: Rows, settings: Settings, reference: Rows | None = None) -> Floats:
    """Collective. `lof_scores` for rows that are already read."""
    start, stop = rows.starts[rows.team.rank : rows.team.rank + 2]
    rows.team.budget.set_aside(8 * int(np.diff(rows.starts).max()))
    scores = np.empty(stop - start)
    for first, block in score_rows(rows, settings, reference):
        scores[first - start : first - start + len(block)] = block.max(axis=1)
    return scores


def collect_pairs(shares: Sequence[Rows], settings: PairSettings) -> Pairs:
    """Collective. `closest_pairs` for rows that are already read."""
    blocks = list(find_pairs(shares, settings)[1])
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    width = shares[0].team.monitor.facts.get("width")
    return Pairs(**columns, width=width, crossing=len(shares) == 2)


def find_outliers(
    rows: Rows,
    settings: Settings,
    top: int | Fraction,
    explain: bool = False,
    reported: Callable[[Ints], Ints] = np.asarray,
) -> Outliers:
    """Collective. `top_outliers` for rows that are already read.

    `reported` gives the numbers that an explanation shows for rows.
    """
    if explain and isinstance(rows, Share):
        rows.is_kept = True
    length = top if isinstance(top, int) else math.ceil(top * rows.total_rows)
    records = rank_outliers(rows, settings, length)
    return Outliers(
        **{name: records[name].copy() for name in ("row", "lof", "k_distance", "copies")},
        coordinates=records["coordinates"][:, : rows.columns].copy(),
        column_names=settings.names or plain_names(rows.columns),
        lof_by_k=dict(zip(settings.each_k, records["by_k"].T.copy(), strict=True)),
        explanation=explain_outliers(rows, records, settings, reported) if explain else {},
    )
