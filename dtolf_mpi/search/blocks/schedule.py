"""Comparing each unordered pair of blocks once, while a rank holds at most two remote blocks."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import product
from typing import Any, Generic, NamedTuple, TypeVar

from dtolf_mpi.parallel.job import Job

T = TypeVar("T")


class ReturnTrip(NamedTuple, Generic[T]):
    """How to `report` what a block's remote copy has found, and `deliver` that to the original."""

    report: Callable[[T], Any]
    deliver: Callable[[T, Any], object]


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, since the job's own threads already fill the cores."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def for_block_pairs(
    job: Job,
    blocks: Sequence[T],
    compare: Callable[[T, T], None],
    others: Sequence[T] | None = None,
    return_trip: ReturnTrip[T] | None = None,
    between_steps: Callable[[], object] = lambda: None,
) -> None:
    """Collective. Call `compare(block, other)` for all ranks' `blocks` with all ranks' `others`.

    With no `others`, each block is compared once with every other, and with itself. A block from
    another rank arrives as a pickled copy.
    """
    count = len(blocks)
    local_pairs: Iterable[tuple[T, T]]
    if others is None:  # nearest first, as a block's own points set its first limits
        local_pairs = ((blocks[i], blocks[i + n]) for n in range(count) for i in range(count - n))
    else:
        local_pairs = ((block, other) for other in others for block in blocks)
    outgoing = blocks if others is None else others
    shifts = range(1, job.team.size // 2 + 1 if others is None else job.team.size)
    # In step (shift, number), each rank sends its block `number` to the rank `shift` places ahead.
    steps = list(product(shifts, range(int(job.team.reduce(len(outgoing), "MAX")))))

    def partners(shift: int, number: int) -> Sequence[T]:
        if others is None and 2 * shift == job.team.size:
            # These two ranks send their blocks to each other, so each takes half of their pairs.
            return blocks[(number + (job.team.rank >= shift)) % 2 :: 2]
        return blocks

    def counted(pair: tuple[T, T]) -> None:
        compare(*pair)
        job.monitor.advance()

    job.monitor.done = 0
    job.monitor.steps = sum(len(partners(*step)) for step in steps)
    job.monitor.steps += count * (count + 1) // 2 if others is None else count * len(others)
    background = ThreadPoolExecutor(1)  # no `with`, so that an error need not wait for its thread

    def overlap(pairs: Iterable[tuple[T, T]], step: int) -> list[T]:
        """Compare the pairs while the block of that step travels. Returns that block, if any."""
        work = background.submit(job.run_tasks, counted, pairs)
        arrival = []
        try:
            for shift, number in steps[step : step + 1]:
                arrival = job.shift(list(outgoing[number : number + 1]), shift)
            with job.team.collective_errors():
                work.result()
        except BaseException:  # such as Ctrl-C, which only this thread gets
            job.is_stopped = True
            raise
        between_steps()
        return arrival

    with one_blas_thread():
        overlap(local_pairs, len(steps))  # first, so that blocks leave with tight limits
        arrival = overlap((), 0)
        for step, (shift, number) in enumerate(steps, 1):
            remote = arrival
            arrival = overlap(product(partners(shift, number), remote), step)
            if return_trip:
                for report in job.shift(list(map(return_trip.report, remote)), -shift):
                    return_trip.deliver(outgoing[number], report)
