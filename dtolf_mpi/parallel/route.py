"""Sending rows and values to partitions, on whichever ranks they are.

A value goes from its *home* partition to a *host*. Making a RowShuffle or a Mailbox is collective.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.bins import Bins, slices_of, sort_rows
from dtolf_mpi.spill.spill_dict import SpillDict

T = TypeVar("T")
W = TypeVar("W")

_BATCH_BYTES = 2**26  # for a thread that sorts one


class RowShuffle:
    """Rows, sent to the partitions that the first array of each batch names.

    The other arrays are shaped and typed as the `empty` ones are. Where making a batch takes time,
    pass its makings and `prepare`, which then runs on the threads.
    """

    def __init__(
        self,
        job: Job,
        partitions: int,
        empty: Sequence[Array],
        batches: Iterable[Any],
        prepare: Callable[[Any], Sequence[Array]] = lambda batch: batch,
    ) -> None:
        self._job, self._bins = job, Bins(job.budget, len(job.team.own(partitions)), empty)
        # Rows are sorted once, by rank and then by bin, so that they arrive in order.
        slots = -(-partitions // job.team.size)
        bins, ranks = np.divmod(np.arange(partitions), job.team.size)
        keys = (ranks * slots + bins).astype(np.min_scalar_type(slots * job.team.size))
        names = np.arange(slots, dtype=np.min_scalar_type(slots))

        def sort(batch: Any) -> list[tuple[int, list[Array]]]:
            labels, *arrays = prepare(batch)
            arrays = [a.astype(e.dtype, copy=False) for a, e in zip(arrays, empty, strict=True)]
            edges, arrays = sort_rows(keys.take(labels), slots * job.team.size, arrays)
            sizes = np.diff(edges).reshape(job.team.size, slots)
            return [
                (rank, [names.repeat(sizes[rank]), *(array[rows] for array in arrays)])
                for rank, rows in slices_of(edges[::slots])
            ]

        packets = chain.from_iterable(job.imap(sort, batches, _BATCH_BYTES))
        exchange(job, packets, lambda rows: self._bins.add(*rows))
        self._bins.flush()
        self.largest = int(job.team.reduce(self._bins.sizes.max(initial=0), "MAX"))

    def take(self, partition: int) -> list[Array]:
        """One of this rank's partitions, once, with its rows in no set order."""
        return self._bins.take(partition // self._job.team.size)


class Mailbox(Generic[T]):
    """Parcels, each sent as (host, sender, value). A sender has one parcel at most for a host."""

    def __init__(self, job: Job, parcels: Iterable[tuple[int, int, T]]) -> None:
        self._parcels: SpillDict[tuple[int, int], T] = SpillDict(job.budget)
        self._senders: defaultdict[int, list[int]] = defaultdict(list)

        def receive(parcel: tuple[int, int, T]) -> None:
            host, sender, value = parcel
            self._parcels[host, sender] = value
            self._senders[host].append(sender)

        exchange(job, ((job.team.owner(parcel[0]), parcel) for parcel in parcels), receive)

    def take(self, host: int) -> Iterator[tuple[int, T]]:
        """The parcels of one of this rank's partitions, once, in the order of their senders."""
        for sender in sorted(self._senders.pop(host, ())):
            yield sender, self._parcels.pop((host, sender))


class Route:
    """Which of a partition's items go to which hosts. Built once, it carries any array of them."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._items: SpillDict[tuple[int, int], Array] = SpillDict(job.budget)
        self._hosts: dict[int, list[int]] = {}

    def add(self, home: int, host: int, items: Array) -> None:
        """Not collective: each rank adds for its own partitions, on any thread."""
        if len(items):
            self._items[home, host] = items.astype(np.int32)
            self._hosts.setdefault(home, []).append(host)

    def carry(self, arrays_of: Callable[[int], Sequence[Array]]) -> Mailbox[list[Array]]:
        """Collective. Send the items' entries of each array of a partition."""
        return self.carry_parts(arrays_of, lambda own, items: [a.take(items, axis=0) for a in own])

    def carry_parts(
        self, whole_of: Callable[[int], W], part_of: Callable[[W, Array], T]
    ) -> Mailbox[T]:
        """Collective. Send `part_of(whole_of(home), items)`, for values that are no arrays."""

        def parcels() -> Iterator[tuple[int, int, T]]:
            for home, hosts in sorted(self._hosts.items()):
                whole = whole_of(home)
                for host in hosts:
                    yield host, home, part_of(whole, self._items[home, host])

        return Mailbox(self._job, parcels())
