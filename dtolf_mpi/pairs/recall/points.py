"""The rows of a job as points, which are made when needed and never stored. All is collective."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats, as_singles_or_floats
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES, Dataset
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.data.signatures import pair_squares
from dtolf_mpi.data.vectors import points_at
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.parities import Parities
from dtolf_mpi.pairs.recall.chances import Shape
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.search.collector import row_offsets

_SAMPLE_ROWS, _SAMPLE_VALUES = 2048, 2**19


def sample_points(inputs: Sequence[Dataset], metric: Metric) -> Floats:
    """The same points on every rank, and for any number of ranks."""
    team, columns, parts = inputs[0].job.team, inputs[0].columns, []
    total = sum(rows.total_rows for rows in inputs)
    wanted = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // columns), 64)
    for rows in inputs:
        with team.collective_errors():
            own = rows.own_sample(wanted * rows.total_rows // total + 1)
            points = [as_floats(points_at(rows, metric, *each)) for each in own]
        parts += team.allgather(np.concatenate([np.empty((0, columns)), *points]))
    return np.concatenate(parts)


def sign_points(
    inputs: Sequence[Dataset], metric: Metric, centre: Floats, shape: Shape, seed: int
) -> Ints:
    """The (row, word) signatures of all inputs, on every rank."""
    job, random = inputs[0].job, np.random.default_rng([seed, 0])
    directions = random.standard_normal((shape.bits // LANES, len(centre), LANES))
    drawn = (each.astype(shape.precision) for each in (directions, random.random(shape.bits)))
    parities = Parities(centre, shape.width, shape.longest, *drawn)
    words = np.empty((sum(rows.total_rows for rows in inputs), shape.bits // 64), np.int64)

    def sign(rows: Dataset, offset: int, numbered: tuple[int, Array]) -> tuple[int, Ints]:
        first, block = numbered
        points = points_at(rows, metric, first + np.arange(len(block)), block)
        return offset + first, parities.of(as_singles_or_floats(points))

    def packets() -> Iterator[tuple[int, tuple[int, Ints]]]:
        for rows, offset in zip(inputs, row_offsets(inputs), strict=True):
            for part in job.imap(partial(sign, rows, offset), rows.numbered(), BLOCK_TASK_BYTES):
                yield from ((rank, part) for rank in range(job.team.size))

    def place(part: tuple[int, Ints]) -> None:
        words[part[0] :][: len(part[1])] = part[1]

    with job.monitor.phase("signatures"):
        exchange(job, packets(), place)
    return words


def squares_of(inputs: Sequence[Dataset], metric: Metric, row_a: Ints, row_b: Ints) -> Floats:
    """The exact squares of pairs that all ranks pass alike, numbered as the signatures are."""

    def fetch(rows: Dataset, numbers: Ints) -> Array:
        values = rows.fetch(numbers)
        with rows.job.team.collective_errors():
            return points_at(rows, metric, numbers, values)

    return pair_squares(inputs, row_a, row_b - row_offsets(inputs)[-1], fetch)
