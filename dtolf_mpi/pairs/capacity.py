"""Refusing a radius whose pairs cannot be kept, before the search. All of it is collective."""

import shutil
import socket
from collections.abc import Sequence

import numpy as np

from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.errors import InputError
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.collector import PAIR
from dtolf_mpi.search.engine import LocalSearch

_SAMPLE_ROWS, _SAMPLE_VALUES = 2048, 2**19
_HELD_BYTES = 2 * PAIR.itemsize  # a caller's blocks, and the arrays that they are joined into


class Capacity:
    """How many pairs fit the scratch disks, unless they `are_stored`, and a caller's memory."""

    def __init__(self, job: Job, holds_all: bool, are_stored: bool = False) -> None:
        free = socket.gethostname(), shutil.disk_usage(job.budget.scratch).free
        on_disks = sum(dict(job.team.allgather(free)).values())  # a node's ranks share its disk
        place = f"on the scratch disk, {job.budget.scratch}; see --scratch"
        limits = [] if are_stored else [(on_disks // PAIR.itemsize, place)]
        if holds_all:
            place = "in memory; the command writes them to a file"
            limits.append((job.budget.work // _HELD_BYTES, place))
        self.pairs, self._place = min(limits)

    def require(self, pairs: float, how_many: str = "", may_have_top: bool = True) -> None:
        if pairs > self.pairs:
            remedy = "a smaller one or a top" if may_have_top else "a smaller one"
            raise InputError(
                f"{how_many}{pairs:,.0f} pairs are within the radius, so give {remedy}. "
                f"Only {self.pairs:,} fit {self._place}"
            )


def least_pairs(
    search: LocalSearch, inputs: Sequence[Dataset], limit: float, copies_count: bool = True
) -> float:
    """An estimate of the pairs of rows within the limit, from a sample. It errs on the low side.

    Unless `copies_count`, a location that the sample has twice is left out.
    """
    team, estimate = inputs[0].job.team, 0.0
    samples = [rows.sample(_SAMPLE_ROWS, _SAMPLE_VALUES) for rows in inputs]
    with team.collective_errors():
        if team.rank == 0:
            indexes = [search.index(Partition.of_points(sample)) for sample in samples]
            if not copies_count:
                indexes = [each._replace(copies=(each.copies == 1) * 1) for each in indexes]
            a, b = indexes[0], indexes[-1]
            # For each side and location, how many sampled rows pair with one of its rows.
            partners = [each.copies - 1.0 if a is b else 0.0 * each.copies for each in indexes]
            for found in search.close_pairs(a, b, lambda: limit):
                in_a, in_b = found.a[found.squares <= limit], found.b[found.squares <= limit]
                np.add.at(partners[0], in_a, b.copies[in_b])
                np.add.at(partners[-1], in_b, a.copies[in_a])
            estimate = float(partners[0] @ a.copies) / (2 if a is b else 1)
            for rows, sample, index, own in zip(inputs, samples, indexes, partners, strict=True):
                gain = rows.total_rows / len(sample)
                # Pairs that share rows are no independent evidence, so only their rows count.
                doubt = 4 / np.sqrt(max(index.copies[own > 0].sum(), 1)) if gain > 1 else 0
                estimate *= (gain * max(1 - doubt, 0)) ** (2 if a is b else 1)
    return team.broadcast(estimate)


def possible_pairs(datasets: Sequence[Dataset]) -> int:
    """Not collective. The number of pairs of rows, but at least 1, so that it is a valid `top`."""
    first, last = datasets[0].total_rows, datasets[-1].total_rows
    return max(first * last if len(datasets) == 2 else first * (first - 1) // 2, 1)
