"""The ranks and threads that share a job. A lone process is a team too, and needs no MPI."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError
from dtolf_mpi.parallel.checkpoint import Checkpoint
from dtolf_mpi.parallel.limits import default_scratch, find_limits, resident_bytes
from dtolf_mpi.parallel.monitor import Monitor
from dtolf_mpi.spill.budget import Budget
from dtolf_mpi.spill.packing import pack, unpack

if TYPE_CHECKING:
    from mpi4py.MPI import Datatype, Intracomm

T = TypeVar("T")
R = TypeVar("R")


class Team:
    """Methods are collective, except those about tasks, their memory and owners.

    `shared_errors` are those that `collective_errors` raises on every rank. On any other error,
    the caller must end the job.
    """

    def __init__(
        self, comm: "Intracomm | None", shared_errors: type[Exception] = InputError
    ) -> None:
        self.comm = comm if comm is not None and comm.size > 1 else None
        self.rank = self.comm.rank if self.comm else 0
        self.size = self.comm.size if self.comm else 1
        self._limits = find_limits(self.comm)
        self.threads = self._limits.cores
        self.monitor, self.checkpoint = Monitor(), Checkpoint(self)
        self._shared_errors = shared_errors
        self.limit_memory(None, None)

    def limit_memory(self, cap: int | None, scratch: Path | None) -> None:
        """By default, the cap is this rank's share of what its node offers."""
        cap = cap or self._limits.memory
        cap, spare = self.reduce([cap, cap - resident_bytes()], "MIN").tolist()
        self.budget = Budget(cap, spare, scratch or default_scratch())

    def owner(self, partition: int) -> int:
        """Partitions are dealt out in turn, so that a slow region falls to several ranks."""
        return partition % self.size

    def own(self, partitions: int) -> range:
        return range(self.rank, partitions, self.size)

    @property
    def task_bytes(self) -> int:
        """What each thread may use."""
        return self.budget.work // self.threads

    def fits(self, size: int) -> bool:
        """Whether a task may take so many bytes: as its share, or else as what is still free."""
        return size <= self.task_bytes or resident_bytes() + size <= self.budget.cap

    def fit_tasks(self, size: int, purpose: str) -> None:
        """Use no more threads than can each have `size` bytes, and refuse if not even one can."""
        self.budget.require(size, purpose)
        self.threads = min(self.threads, self.budget.work // max(size, 1))

    def run_tasks(self, task: Callable[[T], object], items: Iterable[T], size: int = 1) -> None:
        """Call `task` for each item, on the threads that have `size` bytes. It must not use MPI."""
        (threads, waiting), lock = self._threads_for(items, size), threading.Lock()

        def work() -> None:
            while True:
                with lock:
                    drawn = list(islice(waiting, 1))
                if not drawn:
                    return
                task(drawn.pop())

        if threads <= 1:
            return work()
        pool = ThreadPoolExecutor(threads)
        try:
            for worker in as_completed([pool.submit(work) for _ in range(threads)]):
                worker.result()
        finally:
            waiting = iter(())  # an error must not wait for the rest
            pool.shutdown(wait=False)

    def imap(self, task: Callable[[T], R], items: Iterable[T], size: int) -> Iterator[R]:
        """`map`, while the threads that have `size` bytes work ahead. The task must not use MPI."""
        threads, items = self._threads_for(items, size)
        if threads <= 1:
            yield from map(task, items)
            return
        with ThreadPoolExecutor(threads) as pool:
            futures = (pool.submit(task, item) for item in items)
            started = deque(islice(futures, threads))
            while started:
                started.extend(islice(futures, 1))
                yield started.popleft().result()

    def _threads_for(self, items: Iterable[T], size: int) -> tuple[int, Iterator[T]]:
        """No more than there are items, since starting one shows in a small job."""
        waiting = iter(items)
        first = deque(islice(waiting, max(1, min(self.threads, self.budget.work // size))))
        handed_on = (first.popleft() for _ in range(len(first)))  # so that each can be freed
        return len(first), chain(handed_on, waiting)

    def for_own(
        self,
        partitions: int,
        task: Callable[[int], object],
        sync: Callable[[], object] | None = None,
    ) -> None:
        """Run a task for each of this rank's partitions, and agree on errors.

        The collective `sync` is called after each thread's first.
        """
        own = self.own(partitions)
        self.monitor.done, self.monitor.steps = 0, len(own)
        first = own[: self.threads if sync else 0]

        def counted(number: int) -> None:
            task(number)
            self.monitor.advance()

        def run(numbers: range) -> None:
            with self.collective_errors():
                self.run_tasks(counted, numbers)

        if sync:
            run(first)
            sync()
        run(own[len(first) :])

    @contextmanager
    def collective_errors(self) -> Iterator[None]:
        """Raise the lowest failing rank's error on every rank. The body must not communicate."""
        failure = None
        try:
            yield
        except self._shared_errors as error:
            failure = error
        culprit = int(self.reduce(self.rank if failure else self.size, "MIN"))
        if culprit == self.size:
            return
        is_expected = isinstance(failure, InputError)  # any other might not survive pickling
        told = failure if is_expected else RuntimeError(f"rank {culprit} failed: {failure}")
        told = self.broadcast(told, culprit)
        assert told
        raise failure if failure and culprit == self.rank else told

    def reduce(self, values: Any, operation: Literal["SUM", "MIN", "MAX"] = "SUM") -> Array:
        """Combine numbers, or arrays element by element, for every rank."""
        result = np.array(values)
        if self.comm:
            from mpi4py import MPI

            self.comm.Allreduce(MPI.IN_PLACE, result, getattr(MPI, operation))
        return result

    def broadcast(self, value: T, root: int = 0) -> T:
        return self.comm.bcast(value, root) if self.comm else value

    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and an empty list elsewhere."""
        return (self.comm.gather(value) or []) if self.comm else [value]

    def allgather(self, value: T) -> list[T]:
        return self.comm.allgather(value) if self.comm else [value]

    def shift(self, value: T, ranks: int) -> T:
        """Pass a value so many ranks on, around the ring, and return the one that arrives."""
        if not self.comm:
            return value
        packet = np.concatenate(pack(value))
        self.monitor.record_sent(len(packet))
        to, source = (self.rank + ranks) % self.size, (self.rank - ranks) % self.size
        arrival = np.empty(self.comm.sendrecv(len(packet), to, source=source), np.uint8)
        self.comm.Sendrecv(packet, to, recvbuf=arrival, source=source)
        return unpack(arrival)[0]


@contextmanager
def datatype_of(size: int, count: int = 1) -> Iterator["Datatype"]:
    """`count` times `size` bytes as one MPI element, which MPI counts as 1 and never splits."""
    from mpi4py import MPI

    record = MPI.BYTE.Create_contiguous(size)
    datatype = record.Create_contiguous(count).Commit()
    record.Free()
    try:
        yield datatype
    finally:
        datatype.Free()
