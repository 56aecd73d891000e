"""Merging the ranks' sorted top lists with a user-defined MPI.Op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.parallel.team import Team, datatype_of

Order = Callable[[Array], Array]  # the positions of records, best first; it must break every tie


def best_of(lists: list[Array], length: int, order: Order) -> Array:
    records = np.concatenate(lists)
    return records[order(records)[:length]]


def merge_tops(team: Team, records: Array, length: int, order: Order) -> Array:
    """Collective. The best `length` of all ranks' records, on every rank."""
    if not team.comm:
        return records
    from mpi4py import MPI

    room = min(length, int(team.reduce(len(records))))
    layout = np.dtype([("count", np.int64), ("records", records.dtype, (room,))])

    def pack(best: Array, packet: Array) -> None:
        packet["count"] = len(best)
        packet["records"][0, : len(best)] = best

    def unpack(packet: Array) -> Array:
        return np.asarray(packet["records"][0, : packet["count"][0]])

    def merge(first: Any, second: Any, _: Any) -> None:
        packets = [np.frombuffer(buffer, layout) for buffer in (first, second)]
        pack(best_of([unpack(packet) for packet in packets], room, order), packets[1])

    packet = np.zeros(1, layout)
    pack(records, packet)
    operation = MPI.Op.Create(merge, commute=True)
    try:
        # One element spans the list: given many, MPI may hand the Op a part of them.
        with datatype_of(layout.itemsize) as whole:
            team.comm.Allreduce(MPI.IN_PLACE, [packet.view(np.uint8), 1, whole], operation)
    finally:
        operation.Free()
    team.monitor.record_sent(layout.itemsize)
    return unpack(packet)
