"""Moving values between ranks with Alltoallv, in rounds of bounded size."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Ints
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import datatype_of
from dtolf_mpi.spill.packing import ALIGNMENT, pack, size_of, unpack

T = TypeVar("T")


def exchange(job: Job, packets: Iterable[tuple[int, T]], receive: Callable[[T], object]) -> None:
    """Collective. For each (rank, value) in `packets`, call `receive(value)` on that rank.

    Packets are drawn only as they can be sent, and a rank accepts only about a round's worth at a
    time, so memory is bounded even if all ranks send to one. Neither `packets` nor `receive` may
    communicate.
    """
    waiting, limit = iter(packets), job.budget.round_bytes
    outbox: defaultdict[int, list[Array]] = defaultdict(list)
    sizes, arrived, has_more = np.zeros(job.team.size, np.int64), np.empty(0, np.uint8), True
    while True:
        with job.team.collective_errors():
            while len(arrived):
                value, arrived = unpack(arrived)
                receive(value)
            # Packets for this rank count towards the limit too, so that ranks advance in step.
            drawn = int(sizes.sum())
            while has_more and drawn < limit:
                if has_more := (packet := next(waiting, None)) is not None:
                    rank, value = packet
                    parts = pack(value) if job.team.comm else []
                    drawn += size_of(parts)
                    if rank == job.team.rank:
                        receive(value)
                    else:
                        outbox[rank] += parts
                        sizes[rank] += size_of(parts)
        if not job.team.reduce(int(has_more or bool(outbox))):
            return
        job.budget.trim_heap()
        arrived = _round(job, outbox, sizes, limit)


def _round(job: Job, outbox: dict[int, list[Array]], sizes: Ints, limit: int) -> Array:
    """Send what the receivers accept, and take that out of `outbox` and `sizes`."""
    assert job.team.comm
    offered, sending = np.empty_like(sizes), np.empty_like(sizes)
    job.team.comm.Alltoall(sizes, offered)
    due = offered * _accepted(offered, job.team.rank, limit)
    job.team.comm.Alltoall(due, sending)
    parts = [part for rank in np.flatnonzero(sending).tolist() for part in outbox.pop(rank)]
    message = np.concatenate([np.empty(0, np.uint8), *parts])
    arrived = np.empty(due.sum(), np.uint8)
    with datatype_of(ALIGNMENT) as unit:
        job.team.comm.Alltoallv(
            [message, sending // ALIGNMENT, unit], [arrived, due // ALIGNMENT, unit]
        )
    sizes -= sending
    job.monitor.record_sent(len(message))
    return arrived


def _accepted(offered: Ints, rank: int, limit: int) -> Flags:
    """Flag the senders to accept until `limit` is passed. For fairness, each starts at its rank."""
    in_turn = np.roll(offered, -rank)
    return np.roll(np.cumsum(in_turn) - in_turn < limit, rank)
