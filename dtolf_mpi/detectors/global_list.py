"""The top list of global-distance, whose scores belong to rows and not yet to locations."""

from collections.abc import Iterator

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES, Dataset
from dtolf_mpi.data.words import hash_rows, in_words, number_distinct
from dtolf_mpi.detectors.histogram import count_scores
from dtolf_mpi.detectors.results import Listed, Scored, TopScores
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.partition.buckets import storage_of
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.spill.spill_dict import SpillDict


def list_top_rows(rows: Dataset, blocks: Iterator[tuple[int, Floats]], top: TopScores) -> Listed:
    """Collective. Merge the copies among the rows that may be listed, and list their locations."""
    job, contenders = rows.job, SpillDict[int, tuple[Ints, Floats]](rows.job.budget)
    highest, least, count = np.empty(0), top.threshold, 0
    with job.monitor.phase("local"), job.team.collective_errors():
        for first, scores in blocks:
            if top.counts_scores:
                top.keep(count_scores(scores, np.ones(len(scores), np.int64)))
            own = np.flatnonzero(scores >= least)
            # Copies have equal scores, so distinct scores show as many locations.
            if top.length < rows.total_rows:
                highest = np.union1d(highest, scores[own])[-top.length :]
                least = highest[0] if len(highest) == top.length else least
            if len(own := own[scores[own] >= least]):
                contenders[first], count = (first + own, scores[own]), count + len(own)
    top.counts_scores = False  # all are counted
    least, count = float(job.team.reduce(least, "MAX")), int(job.team.reduce(count))
    bucket_bytes = count * 32 * (rows.columns + 3) // job.team.size
    buckets = job.team.size * (bucket_bytes // BLOCK_TASK_BYTES + 1)

    def batches() -> Iterator[list[Array]]:
        for _, (numbers, scores) in contenders.drain():
            if len(own := np.flatnonzero(scores >= least)):
                ones = np.ones(len(own), np.int64)
                merged = _merged(rows.take(numbers[own]), numbers[own], scores[own], ones)
                yield [hash_rows(_as_words(merged[0])) % buckets, *merged]

    def add(bucket: int) -> None:
        points, numbers, scores, copies = _merged(*shuffled.take(bucket))
        members, all_ = Members(numbers, np.arange(len(numbers) + 1)), np.arange(len(numbers))
        top.add(Scored(scores[None], all_, points, members, copies, [scores]), top.keep)

    with job.monitor.phase("reduce"):
        whole = np.empty(0, np.int64)
        shuffled = RowShuffle(job, buckets, [rows.no_rows, whole, np.empty(0), whole], batches())
        job.for_own(buckets, add)
        return top.reduce()


def _as_words(points: Array) -> Array:
    return in_words(points, storage_of(points, is_packed=False))  # large integers count as floats


def _merged(points: Array, rows: Ints, scores: Floats, copies: Ints) -> list[Array]:
    """One entry for each location, under its first row."""
    order = np.argsort(rows, kind="stable")
    locations, firsts = number_distinct(_as_words(points[order]))
    totals = np.bincount(locations, copies[order]).astype(np.int64)
    return [*(array[order[firsts]] for array in (points, rows, scores)), totals]
