"""The one top list: the least records so far, and the user-defined MPI.Op that merges the ranks'.

Records sort by their first three fields in turn, which must break every tie.
"""

import threading
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import datatype_of

_KEYS = 3


class TopK:
    """The first `length` records that this rank was given. Threads may share it.

    No record that sorts after the `threshold` can be in the final list, so a search may skip it.
    """

    def __init__(self, length: int, dtype: np.dtype[Any], threshold: tuple[Any, ...]) -> None:
        self.length, self.threshold = length, threshold
        self._held, self._fresh = [np.empty(0, dtype)], 0
        self._lock = threading.Lock()

    def keep(self, records: Array) -> None:
        with self._lock:
            self._held.append(records)
            self._fresh += len(records)
            if self._fresh > self.length // 2:  # so that each sort pays for itself
                self._sort()

    def sync_threshold(self, job: Job) -> Array:
        """Collective. The list of all ranks so far, whose threshold this rank adopts."""
        self._sort()
        merged = merge_tops(job, self._held[0], self.length)
        self._tighten(merged)
        return merged

    def _sort(self) -> None:
        self._held, self._fresh = [best_of(self._held, self.length)], 0
        self._tighten(self._held[0])

    def _tighten(self, best: Array) -> None:
        if len(best) == self.length:
            self.threshold = min(self.threshold, best[-1].item()[:_KEYS])


def best_of(lists: list[Array], length: int | None = None) -> Array:
    """The first `length` of all these records, in order."""
    records = np.concatenate(lists)
    keys = (records.dtype.names or ())[:_KEYS]
    order = np.argsort(records[keys[0]])
    # Sorting on several keys is slow, so only the records that tie on the first are sorted again.
    leading, is_tied = records[keys[0]][order], np.zeros(len(records), np.bool_)
    is_tied[1:] = leading[1:] == leading[:-1]
    is_tied[:-1] |= is_tied[1:]
    ties = order[is_tied]
    order[is_tied] = ties[np.lexsort([records[key][ties] for key in reversed(keys)])]
    return records[order[:length]]


def merge_tops(job: Job, records: Array, length: int) -> Array:
    """Collective. The best `length` of all ranks' records, on every rank."""
    if not job.team.comm:
        return records
    from mpi4py import MPI

    room = min(length, int(job.team.reduce(len(records))))

    def count_in(packet: Array) -> Array:  # the first record's first word
        return packet[:1].view(np.int64)[:1]

    def pack(best: Array, packet: Array) -> None:
        count_in(packet)[0], packet[1 : 1 + len(best)] = len(best), best

    def unpack(packet: Array) -> Array:
        return packet[1 : 1 + count_in(packet)[0]]

    def merge(first: Any, second: Any, _: Any) -> None:
        packets = [np.frombuffer(buffer, records.dtype) for buffer in (first, second)]
        pack(best_of([unpack(packet) for packet in packets], room), packets[1])

    packet = np.zeros(1 + room, records.dtype)
    pack(records, packet)
    operation = MPI.Op.Create(merge, commute=True)
    try:
        # One element spans the list: given many, MPI may hand the Op a part of them.
        with datatype_of(packet.itemsize, len(packet)) as whole:
            job.team.comm.Allreduce(MPI.IN_PLACE, [packet.view(np.uint8), 1, whole], operation)
    finally:
        operation.Free()
    job.monitor.record_sent(packet.nbytes)
    return unpack(packet)
