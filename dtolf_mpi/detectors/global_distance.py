"""How far each row is from the bulk of a table, in time that grows linearly with the rows.

Some rows are drawn, and each column is scaled by their median and quartiles. A row's score is its
manhattan distance to the drawn row of a fixed rank. Every rank holds all the drawn rows, so no
other row moves.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats, block_rows
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES, Dataset, dataset_of
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.data.scaling import Scaling
from dtolf_mpi.data.vectors import Vectors, as_vectors, measure_for_scaling, to_points
from dtolf_mpi.errors import InputError
from dtolf_mpi.hashing import scramble
from dtolf_mpi.kernels.ranked import Targets, as_targets, fill_ranked, ranked_distances
from dtolf_mpi.partition.footprint import Footprint, start_job
from dtolf_mpi.search.boxes.engine import Boxes
from dtolf_mpi.search.planner import Search, check_columns
from dtolf_mpi.spill.spill_dict import SpillDict

METRIC = Metric("manhattan", scale="robust")
_MOST_DRAWN = 1000
_BYTES_A_DRAWN_VALUE = 40  # for the copies that are made while gathering and scaling
_TASKS_A_BLOCK = 8  # so that a table of one block keeps several threads busy


class GlobalScores(NamedTuple):
    """The scores of a table, and what explains them."""

    search: Search  # of the scaled rows, made only when they are read, among the drawn rows
    drawn: Ints  # the job's numbers of the drawn rows in the last dataset, ascending
    rank: int  # of the drawn row that decides a score, counted from 0
    blocks: Iterator[tuple[int, Floats]]  # (first row, scores) for this rank's rows, in order


def global_distances(datasets: Sequence[Dataset]) -> GlobalScores:
    """Collective. Score the first dataset by rows drawn from the last. It drains nothing.

    Iterating over the blocks is local, and does nearly all the work.
    """
    job, drawn = datasets[0].job, _draw(datasets[-1].total_rows)
    check_columns(datasets)
    footprint = Footprint(_BYTES_A_DRAWN_VALUE * datasets[0].columns, len(drawn))
    start_job(datasets, footprint, fill_ranked, {"command": "global-distance"})
    ordered = [rows.in_row_order() for rows in datasets]
    boxes = np.concatenate([measure_for_scaling(rows) for rows in ordered])
    values = _values_of(ordered[-1], drawn)
    first, centre, third = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
    scaling = Scaling(centre, np.where(third > first, third - first, 1.0))
    scale = partial(to_points, metric=METRIC, scaling=scaling, name="the scaled rows")
    try:
        corners = scale(boxes)  # scaling keeps the order, so these bound every scaled value
    except InputError:
        as_vectors(ordered, METRIC, Vectors([], (boxes[0], boxes[1]), scaling))  # names the cell
        raise
    targets, rank = scale(values), min(max(20, len(drawn) // 20), len(drawn) // 2)
    rows, world = ordered[0].copy(), (corners.min(axis=0), corners.max(axis=0))
    inputs = [_scaled_when_read(rows, scale), dataset_of(job, targets, "the drawn rows")]
    search = Search(Vectors(inputs, world, scaling), Boxes(METRIC.space))
    return GlobalScores(search, drawn, rank, _score(rows, scale, as_targets(targets), rank))


def _draw(rows: int) -> Ints:
    """One row from each of many runs of nearly equal length, so that no order can bias them."""
    count = min(rows, _MOST_DRAWN)
    edges = np.arange(count + 1) * rows // count
    lengths = (edges[1:] - edges[:-1]).astype(np.uint64)
    return edges[:-1] + (scramble(np.arange(count)) % lengths).astype(np.int64)


def _values_of(rows: Dataset, drawn: Ints) -> Floats:
    """Collective. The values of these ascending rows, on every rank."""
    team = rows.job.team
    with team.collective_errors():
        own = rows.take(drawn[rows.holders(drawn) == team.rank])
    return as_floats(np.concatenate(team.allgather(own)))


def _scaled_when_read(rows: Dataset, scale: Callable[[Array], Array]) -> Dataset:
    job, step = rows.job, block_rows(rows.columns)
    blocks = SpillDict[int, Array](job.budget)

    def make(first: int, row: int) -> Array:
        return scale(rows.blocks[first][row : row + step])

    for first, stop in pairwise([*sorted(rows.blocks), int(rows.starts[job.team.rank + 1])]):
        for row in range(0, stop - first, step):
            blocks.defer(first + row, partial(make, first, row))
    return Dataset(job, blocks, rows.starts, np.dtype(float), rows.columns, rows.names, rows.locate)


def _score(
    rows: Dataset, scale: Callable[[Array], Array], targets: Targets, rank: int
) -> Iterator[tuple[int, Floats]]:
    step = max(16, block_rows(rows.columns) // _TASKS_A_BLOCK)
    pieces = (
        (first + row, block[row : row + step])
        for first, block in rows.numbered()
        for row in range(0, len(block), step)
    )

    def score(piece: tuple[int, Array]) -> tuple[int, Floats]:
        return piece[0], ranked_distances(scale(piece[1]), targets, rank)

    yield from rows.job.imap(score, pieces, BLOCK_TASK_BYTES)
