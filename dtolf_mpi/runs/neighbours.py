"""A run that finds each row's neighbours."""

from collections.abc import Iterator, Sequence

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.io.output import Block
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.results.columns import beside
from dtolf_mpi.results.neighbours import ids_of_neighbours
from dtolf_mpi.runs.run import Run
from dtolf_mpi.search.neighbours import NeighbourSettings, find_neighbours
from dtolf_mpi.spill.spill_dict import SpillDict


def list_neighbours(
    run: Run[NeighbourSettings], out: Sequence[Array] | None = None
) -> Iterator[tuple[Ints, Block]]:
    """Collective. This rank's rows of the input, and their neighbours, distances and ids.

    Iterating is local. Where it is faster, the two arrays of `out` are filled instead.
    """
    run.load_carried()
    rows, targets, k = run.datasets[0], run.datasets[-1], run.settings.k
    is_plain = not any(len(each.numbering.dropped) or each.ids for each in run.datasets)
    if out and is_plain and run.job.team.size == 1:
        find_neighbours(run.datasets, run.settings, out)
        return iter(())
    blocks = (table for _, table in find_neighbours(run.datasets, run.settings))
    tables = (
        (numbers, {"neighbour": targets.numbering.reported(found), "distance": distance})
        for numbers, (found, distance) in rows.every_row(blocks, [-1, np.inf], k)
    )
    if not rows.ids and not targets.ids:
        return tables
    # Fetching ids is collective, so all are fetched before any is written.
    waiting = SpillDict[int, tuple[Ints, Block]](run.job.budget)
    for turn in range(int(run.job.team.reduce(len(rows.result_spans(k)), "MAX"))):
        numbers, table = next(tables, (NO_INTS, {"neighbour": NO_INTS.reshape(0, k)}))
        ids = {name: column.take(numbers) for name, column in rows.ids.items()}
        found = table["neighbour"]
        ids = beside(ids, ids_of_neighbours(found, targets.fetch_ids(found[found >= 0])))
        if len(numbers):
            waiting[turn] = numbers, beside({"row": numbers, **table}, ids)
    return ((n, {key: table[key] for key in list(table)[1:]}) for _, (n, table) in waiting.drain())
