"""The public function for nearest neighbours."""

from __future__ import annotations  # so that help() shows the short names of types

from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

import numpy as np

from dtolf_mpi.api.calls import new_job
from dtolf_mpi.api.options import Options, Table
from dtolf_mpi.arrays import Array
from dtolf_mpi.io.memory import index_of
from dtolf_mpi.results.columns import decoded
from dtolf_mpi.results.neighbours import Neighbours
from dtolf_mpi.runs.neighbours import list_neighbours
from dtolf_mpi.runs.run import Run
from dtolf_mpi.search.neighbours import BYTES_A_NEIGHBOUR, NeighbourSettings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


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
    for rows, block in list_neighbours(run, out=list(table.values())):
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
