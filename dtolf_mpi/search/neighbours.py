"""Each row's first k other rows by (distance, row): the client of `graph` and `query` for users.

The first k rows all belong to the first k locations by (distance, first row). So a search that
breaks ties by first row needs lists of k entries only, however many locations tie.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arguments import check_whole
from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.metric import square_within
from dtolf_mpi.data.vectors import as_vectors
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.first_rows import fill_tables, first_rows
from dtolf_mpi.kernels.lists import NO_MEMBERS
from dtolf_mpi.search.blocks.engine import Blocks
from dtolf_mpi.search.blocks.filters import WordFilter
from dtolf_mpi.search.engine import Engine, Found
from dtolf_mpi.search.planner import Client, free_originals, start_search, start_signatures
from dtolf_mpi.search.row_values import InRowOrder, RowValues
from dtolf_mpi.search.settings import Demand, DistanceSettings

CLIENT = Client("neighbours", fill_tables)
BYTES_A_NEIGHBOUR = 16
ENTRIES_AT_ONCE = 2**16  # they stay in a core's own cache

DistanceOf = Callable[[Floats], Floats]


@dataclass
class NeighbourSettings(DistanceSettings):
    k: int = 20
    scales_by_targets: bool = False  # whether any scaling is fitted to the last input alone

    def __post_init__(self) -> None:
        super().__post_init__()
        self.k = check_whole("k", self.k)
        if self.engine == "boxes" and not self.metric.uses_vectors:
            raise InputError(f"neighbours under {self.metric.name} need the engine blocks")


def find_neighbours(
    datasets: Sequence[Dataset], settings: NeighbourSettings, out: Sequence[Array] | None = None
) -> InRowOrder:
    """Collective, though iterating is not. The neighbours and distances of this rank's rows.

    `datasets` is one input, or the queries and then the targets; they may be drained. Both arrays
    are (row, k), and padded with -1 and infinity. `out` is as for `RowValues`.
    """
    k = min(settings.k, datasets[-1].total_rows)
    datasets[0].job.budget.require(8 * BYTES_A_NEIGHBOUR * settings.k, "so large a k")
    # A location's k + 1 first rows hold the neighbours of any one of them.
    demand = Demand(k, longest=k, copies=k + 1, row_bytes=4 * BYTES_A_NEIGHBOUR * k)
    if settings.metric.uses_vectors:
        is_apart = settings.scales_by_targets and settings.metric.scale
        like = as_vectors(datasets[-1:], settings.metric) if is_apart else None
        search = start_search(datasets, settings, demand, CLIENT, like)
        inputs, engine, distance_of = search.inputs, search.engine, settings.metric.distance_of
    else:
        words = start_signatures(datasets, settings, Blocks.footprint(datasets[0], demand), CLIENT)
        inputs, distance_of = words.inputs, words.distance_of
        engine = Blocks(WordFilter(words.fields.tops))
    free_originals(datasets, inputs)
    demand = demand._replace(limit=square_within(settings.within, distance_of))
    return list_rows(engine, inputs, demand, settings.k, distance_of, out)


def list_rows(
    engine: Engine,
    inputs: Sequence[Dataset],
    demand: Demand,
    width: int,
    distance_of: DistanceOf,
    out: Sequence[Array] | None = None,
) -> InRowOrder:
    """As `find_neighbours`, for points that are ready. Each row gets `width` places.

    Of each location, only the first `demand.copies` rows are listed.
    """
    job, is_graph, starts = inputs[0].job, len(inputs) == 1, inputs[0].starts
    empty = np.empty((0, width), np.int64), np.empty((0, width))
    values = (
        RowValues(job, empty, _without_own_row, out) if is_graph else RowValues(job, empty, out=out)
    )

    def finish(found: Found) -> None:
        queries, targets = found.queries.members, found.targets.members
        if demand.copies < width:
            targets = targets.take(np.arange(len(found.targets.copies)), demand.copies)
        own, step = queries if is_graph else NO_MEMBERS, max(1, ENTRIES_AT_ONCE // width)
        for start in range(0, len(found.chosen), step):
            chosen = found.chosen[start : start + step]
            table = first_rows(found.lists, chosen, own, targets, width, demand.limit)
            for piece in values.pieces(queries.take(chosen), with_distances(*table, distance_of)):
                values.keep(piece)

    if is_graph:
        searched = engine.graph(inputs[0], demand, finish)
    else:
        searched = engine.query(inputs[0], inputs[1], demand, finish)
    searched.indexes.clear()
    with job.monitor.phase("reduce"):
        return values.in_row_order(starts, searched.pile_rows)


def with_distances(rows: Ints, squares: Floats, distance_of: DistanceOf) -> list[Array]:
    """What `first_rows` gives, with distances in place of its squares."""
    distances = distance_of(squares)
    if rows[:, -1].min(initial=0) < 0:  # on a sphere, an infinite square has a finite distance
        distances[rows < 0] = np.inf
    return [rows, distances]


def _without_own_row(rows: Ints, firsts: Ints, values: list[Array]) -> list[Array]:
    """The neighbours of later copies: their first row and its neighbours, without themselves."""
    with_first = np.column_stack([firsts, values[0]]), np.pad(values[1], [(0, 0), (1, 0)])
    is_past_own = np.logical_or.accumulate(with_first[0][:, :-1] == rows[:, None], axis=1)
    return [np.where(is_past_own, array[:, 1:], array[:, :-1]) for array in with_first]
