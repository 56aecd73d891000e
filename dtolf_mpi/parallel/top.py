"""Merging the ranks' sorted top lists with a user-defined MPI.Op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import datatype_of

Order = Callable[[Array], Array]  # the positions of records, best first; it must break every tie


def best_of(lists: list[Array], length: int, order: Order) -> Array:
    records = np.concatenate(lists)
    return records[order(records)[:length]]


def merge_tops(job: Job, records: Array, length: int, order: Order) -> Array:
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
        pack(best_of([unpack(packet) for packet in packets], room, order), packets[1])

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
