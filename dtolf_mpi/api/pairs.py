"""The public functions on close pairs."""

from __future__ import annotations  # so that help() shows the short names of types

from typing import TYPE_CHECKING, Unpack

import numpy as np

from dtolf_mpi.api.calls import labels_of, new_job
from dtolf_mpi.api.options import File, Options, Table
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.results.columns import decoded
from dtolf_mpi.results.pairs import Pairs
from dtolf_mpi.runs.pairs import list_pairs
from dtolf_mpi.runs.run import Run

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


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
        blocks = list(list_pairs(run, is_for_all=True)[1])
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
        index_a=labels_of(run, 0, points, row_a),
        index_b=labels_of(run, -1, points if against is None else against, row_b),
    )
