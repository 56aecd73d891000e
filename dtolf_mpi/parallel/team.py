"""The ranks that work together. A lone process is a team too, and needs no MPI."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Datatype, Intracomm

T = TypeVar("T")


class Team:
    """A communicator and its collectives. It holds no state, so jobs can follow one another on it.

    `shared_errors` are those that `collective_errors` raises on every rank. On any other error,
    the caller must end the job.
    """

    def __init__(
        self, comm: "Intracomm | None", shared_errors: type[Exception] = InputError
    ) -> None:
        self.comm = comm if comm is not None and comm.size > 1 else None
        self.rank = self.comm.rank if self.comm else 0
        self.size = self.comm.size if self.comm else 1
        self._shared_errors = shared_errors

    def owner(self, partition: int) -> int:
        """Return a partition's rank. Round robin spreads a slow region over several ranks."""
        return partition % self.size

    def own(self, partitions: int) -> range:
        return range(self.rank, partitions, self.size)

    @contextmanager
    def collective_errors(self) -> Iterator[None]:
        """Raise the lowest failing rank's error on every rank. The body must not communicate."""
        failure = None
        try:
            yield
        except self._shared_errors as error:
            failure = error
        culprit = self.first_rank(bool(failure))
        if culprit == self.size:
            return
        is_expected = isinstance(failure, InputError)  # any other might not survive pickling
        told = failure if is_expected else RuntimeError(f"rank {culprit} failed: {failure}")
        told = self.broadcast(told, culprit)
        assert told
        raise failure if failure and culprit == self.rank else told

    def first_rank(self, condition: bool) -> int:
        """Return the lowest rank on which the condition holds, or `size` if it holds on none."""
        return int(self.reduce(self.rank if condition else self.size, "MIN"))

    def reduce(self, values: Any, operation: Literal["SUM", "MIN", "MAX"] = "SUM") -> Array:
        """Allreduce a number, or an array element by element, and return the result."""
        result = np.array(values)
        if self.comm:
            from mpi4py import MPI

            self.comm.Allreduce(MPI.IN_PLACE, result, getattr(MPI, operation))
        return result

    def broadcast(self, value: T, root: int = 0) -> T:
        return self.comm.bcast(value, root) if self.comm else value

    def gather(self, value: T) -> list[T]:
        """Return every rank's value on rank 0, and an empty list elsewhere."""
        return (self.comm.gather(value) or []) if self.comm else [value]

    def allgather(self, value: T) -> list[T]:
        return self.comm.allgather(value) if self.comm else [value]


@contextmanager
def datatype_of(size: int, count: int = 1) -> Iterator["Datatype"]:
    """Yield an MPI datatype of `count * size` bytes, which MPI counts as 1 and never splits."""
    from mpi4py import MPI

    record = MPI.BYTE.Create_contiguous(size)
    datatype = record.Create_contiguous(count).Commit()
    record.Free()
    try:
        yield datatype
    finally:
        datatype.Free()
