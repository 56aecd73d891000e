"""How one rank's memory is split between data that waits and data that is worked on."""

import bisect
import threading
from pathlib import Path

from dtolf_mpi.errors import InputError

MIB = 2**20
_LIBRARIES = 36 * MIB  # the kernels' code, and the buffers of MPI, HDF5 and BLAS


class Budget:
    """A rank may grow by `spare` bytes before it reaches `cap`.

    Waiting data may take `room` of that, and the rest is for `work`. Ranks have equal
    budgets, so they all plan and refuse alike.
    """

    least_work = 40 * MIB  # for the blocks, samples and messages that every job handles
    most_round_bytes = 16 * MIB  # far below 2^31, the limit of some MPI libraries

    def __init__(self, cap: int, spare: int, scratch: Path) -> None:
        self.cap, self.scratch, self.spilled = cap, scratch, 0
        self._spare = spare - _LIBRARIES
        self.room = _room_in(self._spare)
        self.work = self._spare - self.room
        self._held, self._set_aside = 0, 0
        self._lock = threading.RLock()  # a SpillDict may be collected while it is held

    @property
    def round_bytes(self) -> int:
        """For one round of messages."""
        return min(self.work // 16, self.most_round_bytes)

    def set_aside(self, size: int) -> None:
        """Take memory that is in use throughout from `work`. The next `require` checks it."""
        self.work, self._set_aside = self.work - size, self._set_aside + size

    def require(self, size: int, purpose: str) -> None:
        size = max(size, self.least_work)
        if size > self.work:
            wanted = size + self._set_aside
            spare = bisect.bisect(range(2**62), wanted, key=lambda spare: spare - _room_in(spare))
            needed = (self.cap + spare - self._spare) * 21 // 20  # the next start may be larger
            raise InputError(
                f"{purpose} needs {needed // MIB + 1:,} MiB of memory a rank, "
                f"but the budget is {self.cap // MIB:,} MiB; see --memory"
            )

    def admit(self, size: int) -> bool:
        """Whether so many more bytes may wait in memory. If so, `release` them later."""
        with self._lock:
            fits = self._held + size <= self.room
            self._held += size * fits
        return fits

    def release(self, size: int) -> None:
        with self._lock:
            self._held -= size

    def count_spilled(self, size: int) -> None:
        with self._lock:
            self.spilled += size


def _room_in(spare: int) -> int:
    """Work gains little from more than a GiB or so, and the system caches what is spilled."""
    return max(spare // 5, 0) + max(spare - 1024 * MIB, 0) * 2 // 5
