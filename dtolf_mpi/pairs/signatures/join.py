"""Closest pairs of signatures, in passes that reach ever farther until the top list is full.

The bands depend on the largest distance sought, so each pass assumes one. No rank could find the
right one alone, since a few near-duplicates may be spread over all ranks.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from dtolf_mpi.arrays import Array, block_rows
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.signatures import SignatureLayout
from dtolf_mpi.pairs.signatures import bands
from dtolf_mpi.pairs.signatures.bands import BandJoin, Branch, Pass, work_left
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.partition.buckets import LEAST_ROWS, fit_buckets, into_buckets, merge_copies
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.locations import Locations, Members, group_rows
from dtolf_mpi.search.collector import Collector, Listing, row_offsets, side_numbers
from dtolf_mpi.spill.spill_dict import SpillDict, SpillRef

_BUCKET_BYTES = 2**27
_PARTITION_SIGNATURES = 2**18

Side = list[SpillRef[Locations]]  # this rank's buckets of one input


def signature_footprint(words: int, copies: int = 1) -> Footprint:
    """Return the memory for two local buckets, a remote one, and each division's sort keys."""
    return Footprint(80 * words + 300, LEAST_ROWS, copies)


def join_signatures(
    datasets: Sequence[Dataset], fields: SignatureLayout, engine_asked: str, collector: Collector
) -> None:
    """Collective. Give `collector` the close pairs in one dataset, or between two. Drains them."""
    job, footprint = datasets[0].job, signature_footprint(fields.words, collector.copies_sent)
    with job.monitor.phase("partition"):
        trial = _Trial(datasets, fields)
        buckets = _Buckets(datasets, footprint, collector)
    with job.monitor.phase("block pairs"):
        buckets.add_copies()
        # Within one input, equal signatures are one location.
        above, engines = 0 if len(datasets) == 1 else -1, set()
        collector.sync_threshold()
        while above < (farthest := int(min(collector.limit, fields.positions))):
            most = min(_next_reach(above), farthest) if collector.top else farthest
            branches = trial.root.divide(fields, most)
            engine = trial.choose_engine(branches, engine_asked)
            # Where bands save nothing, all pairs are compared, so this pass goes the whole way.
            search = Pass(fields, trial.root, above, most if engine else farthest, collector)
            if engine == "boxes":
                for number, branch in enumerate(branches):
                    buckets.join_by_band(search, branch, f"{search.name}-band-{number}")
            else:
                buckets.join_pairwise(search, trial.root, search.name)
            above = search.most
            engines.add(engine or "blocks")
    job.monitor.facts["engine"] = " and ".join(sorted(engines)) or "blocks"


class _Buckets:
    """Each input's locations, and two ways to join them. Every method is collective."""

    def __init__(
        self,
        datasets: Sequence[Dataset],
        footprint: Footprint,
        collector: Collector,
    ) -> None:
        job, rows = datasets[0].job, sum(dataset.total_rows for dataset in datasets)
        self._job, self._collector = job, collector
        self._most_rows = footprint.most_rows(job, rows)
        self._sides = [
            _fill_buckets(dataset, footprint, first_row, collector)
            for dataset, first_row in zip(datasets, row_offsets(datasets), strict=True)
        ]
        threads = int(job.team.reduce(job.threads, "MAX"))
        size = min(_PARTITION_SIGNATURES, self._most_rows // 2 + 1)
        per_thread = rows // (job.team.size * threads * size) + 1
        per_rank = job.partitions_per_rank or threads * per_thread
        self._partitions = job.checkpoint.decide("bands", lambda: per_rank * job.team.size)

    def add_copies(self) -> None:
        with self._job.team.collective_errors():
            for buckets, side in zip(self._sides, side_numbers(self._sides), strict=True):
                for bucket in buckets:
                    self._collector.listing.add_copies(bucket.get().members, side)

    def join_pairwise(self, search: Pass, branch: Branch, task: str) -> None:
        """Compare each pair of buckets once."""
        self._collector.run_block_pairs(
            f"{task}-block-pair", self._sides, partial(_join, search, branch)
        )

    def join_by_band(self, search: Pass, branch: Branch, task: str) -> None:
        """Join signatures with equal bands in one partition; or pairwise, if one would overfill."""
        if not self._try_by_band(search, branch, task, 2 * self._most_rows):
            self.join_pairwise(search, branch, task)

    def _try_by_band(self, search: Pass, branch: Branch, task: str, most_rows: int) -> bool:
        job, count = self._job, self._partitions
        sides = [_ByBand(job, buckets, search, branch, count) for buckets in self._sides]
        if sum(side.largest for side in sides) > most_rows:
            return False

        def join(number: int) -> None:
            joined = [side.take(number) for side in sides]
            work = partial(_join, search, branch, joined[0], joined[-1])
            self._collector.run(f"{task}-partition-{number}", work)

        job.for_own(count, join)
        self._collector.sync_threshold()
        return True


def _fill_buckets(
    dataset: Dataset,
    footprint: Footprint,
    first_row: int,
    collector: Collector,
) -> Side:
    """Collective. This rank's buckets of one input, with their copies merged."""
    job = dataset.job
    buckets = into_buckets(dataset, _BUCKET_BYTES, footprint)
    collector.add_piles(buckets.pile_rows, first_row)
    merged: SpillDict[int, Locations] = SpillDict(job.budget)
    sizes: list[int] = []

    def merge(number: int) -> None:
        partition = buckets.load(number).numbered_from(first_row)
        merged[number] = locations = merge_copies(partition, is_packed=True)
        sizes.append(len(locations.points))
        rows = len(partition.rows) + partition.left_behind.sum()
        job.monitor.count_all({"partitions": 1, "locations": len(locations.points), "rows": rows})

    job.for_own(buckets.count, merge)
    fit_buckets(job, sizes, footprint)
    return [SpillRef(merged, number) for number in job.team.own(buckets.count)]


def _next_reach(above: int) -> int:
    """Return the next pass's reach. Early passes cost alike; later, +1 about doubles the work."""
    return max(3, above + 1 + above // 6) if above > 0 else 1


class _Trial:
    """Collective. Random pairs from a sample on rank 0, which show what the bands would save."""

    def __init__(self, datasets: Sequence[Dataset], fields: SignatureLayout) -> None:
        self._job, root = datasets[0].job, None
        self._words = fields.words * sum(dataset.total_rows for dataset in datasets)
        samples = [np.unique(dataset.sample(1024, 2**17), axis=0) for dataset in datasets]
        if self._job.team.rank == 0:
            random, count = np.random.default_rng(0), max(256, min(4096, 2**19 // fields.words))
            a, b = random.choice(samples[0], count), random.choice(samples[-1], count)
            self._sample, self._unequal = np.concatenate(samples), a ^ b
            root = Branch.root(fields, self._unequal[:256])
        self.root: Branch = self._job.team.broadcast(root)  # type: ignore[assignment]

    def choose_engine(self, branches: list[Branch], engine: str) -> str | None:
        """Return None if bands save nothing. "auto" is boxes unless a band would crowd a rank."""
        job, choice = self._job, None
        few = self._words < len(branches) * bands.COMPARISONS_PER_SORT and engine != "boxes"
        if job.team.rank == 0 and branches and not few and work_left(branches, self._unequal) < 0.5:
            keys = (branch.keys(self._sample, np.arange(len(self._sample))) for branch in branches)
            commonest = max(np.unique(key, return_counts=True)[1].max() for key in keys)
            even = commonest <= max(2, len(self._sample) / (8 * job.team.size))
            choice = engine if engine != "auto" else "boxes" if even else "blocks"
        return job.team.broadcast(choice)


class _ByBand:
    """Collective. One input's locations, sent so that equal bands share a partition."""

    def __init__(self, job: Job, buckets: Side, search: Pass, branch: Branch, count: int) -> None:
        no_rows, step = np.empty(0, np.int64), block_rows(search.fields.words + 1)

        def labels(words: Array, items: Array) -> Array:
            return (branch.keys(words, items) & 0xFFFFFFF) % count

        def locations() -> Iterator[tuple[Array, ...]]:
            for words, (rows, runs) in map(SpillRef.get, buckets):
                job.monitor.count("sent", len(words))
                for start in range(0, len(words), step):
                    items = np.arange(start, min(start + step, len(words)))
                    yield labels(words, items), words[start : start + step], rows[runs[items]]

        def later_copies() -> Iterator[tuple[Array, ...]]:
            for words, members in map(SpillRef.get, buckets):
                repeated = np.flatnonzero(members.sizes > 1)
                rows, runs = copies_of = members.take(repeated, search.collector.rows_needed)
                owners = np.repeat(np.arange(len(repeated)), copies_of.sizes)
                later = np.flatnonzero(runs[owners] != np.arange(len(rows)))
                yield labels(words, repeated[owners[later]]), rows[runs[owners[later]]], rows[later]

        no_words = np.empty((0, search.fields.words), np.int64)
        self._locations = RowShuffle(job, count, [no_words, no_rows], locations())
        self._copies = RowShuffle(job, count, [no_rows, no_rows], later_copies())
        self.largest = self._locations.largest + self._copies.largest // 8

    def take(self, number: int) -> Locations:
        words, firsts = self._locations.take(number)
        of, copies = self._copies.take(number)
        if not len(copies):
            return Locations(words, Members(firsts, np.arange(len(firsts) + 1)))
        order = np.argsort(firsts)
        owners = np.concatenate([np.arange(len(firsts)), order[np.searchsorted(firsts[order], of)]])
        return Locations(words, group_rows(owners, np.concatenate([firsts, copies]), len(firsts)))


def _join(search: Pass, branch: Branch, a: Locations, b: Locations, listing: Listing) -> None:
    BandJoin(a, b, search, listing).run(branch)
