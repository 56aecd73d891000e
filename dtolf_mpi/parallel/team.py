"""The ranks and threads that share a job. A lone process is a team too, and needs no MPI."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError
from dtolf_mpi.parallel.cores import cores_per_rank
from dtolf_mpi.parallel.monitor import Monitor

if TYPE_CHECKING:
    from mpi4py.MPI import Datatype, Intracomm

T = TypeVar("T")
R = TypeVar("R")


class Team:
    """Every method but `map` is collective.

    `shared_errors` are those that `agreeing` raises on every rank; any other is the caller's to end
    the job on.
    """

    def __init__(
        self, comm: "Intracomm | None", shared_errors: type[Exception] = InputError
    ) -> None:
        self.comm = comm if comm is not None and comm.size > 1 else None
        self.rank = self.comm.rank if self.comm else 0
        self.size = self.comm.size if self.comm else 1
        self.threads = cores_per_rank(self.comm)
        self.monitor = Monitor()
        self._shared_errors = shared_errors

    def map(self, function: Callable[..., R], *arguments: Iterable[Any]) -> list[R]:
        """Apply `function` on this rank's threads. It must not call MPI."""
        pool = ThreadPoolExecutor(self.threads)
        try:
            return list(pool.map(function, *arguments))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # an error must not wait for the rest

    def map_sharing_early(
        self, function: Callable[[int], R], count: int, share: Callable[[], object]
    ) -> list[R]:
        """`map` over `range(count)`, calling the collective `share` after each thread's first."""
        with self.agreeing():
            results = self.map(function, range(count)[: self.threads])
        share()
        with self.agreeing():
            return results + self.map(function, range(count)[self.threads :])

    @contextmanager
    def agreeing(self) -> Iterator[None]:
        """Raise the lowest failing rank's error on every rank. The body must not communicate."""
        failure = None
        try:
            yield
        except self._shared_errors as error:
            failure = error
        culprit = int(self.reduce(self.rank if failure else self.size, "MIN"))
        if culprit == self.size:
            return
        expected, message = self.broadcast((isinstance(failure, InputError), str(failure)), culprit)
        if failure and culprit == self.rank:
            raise failure
        raise InputError(message) if expected else RuntimeError(f"rank {culprit} failed: {message}")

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

    def gather_everywhere(self, value: T) -> list[T]:
        return self.comm.allgather(value) if self.comm else [value]

    def shift(self, value: T, ranks: int) -> T:
        """Pass a value so many ranks on, around the ring, and return the one that arrives."""
        if not self.comm:
            return value
        packet = pickle.dumps(value, protocol=5)
        self.monitor.record_sent(len(packet))
        to, source = (self.rank + ranks) % self.size, (self.rank - ranks) % self.size
        arrival = bytearray(self.comm.sendrecv(len(packet), to, source=source))
        self.comm.Sendrecv(packet, to, recvbuf=arrival, source=source)
        return pickle.loads(arrival)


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
