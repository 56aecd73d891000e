"""How one rank's memory is split between data that waits and data that is worked on."""

import bisect
import ctypes
import threading
from copy import copy
from pathlib import Path

from dtolf_mpi.errors import InputError

MIB = 2**20
_LIBRARIES = 36 * MIB  # the kernels' code, and the buffers of MPI, HDF5 and BLAS
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # the options of glibc's mallopt


class Budget:
    """One rank's memory budget. The rank may grow by `spare` bytes before it reaches `cap`.

    Of those, `room` bytes are for data that is stored for later and could be spilled, and `work`
    bytes for computing. Ranks have equal budgets, so they all plan and refuse alike.
    """

    least_work = 40 * MIB  # for the blocks, samples and messages that every job handles
    most_round_bytes = 16 * MIB  # far below 2^31, the limit of some MPI libraries

    def __init__(self, cap: int, spare: int, scratch: Path) -> None:
        self.cap, self.scratch, self.spilled = cap, scratch, 0
        self._spare = spare - _LIBRARIES
        self.room = _room_in(self._spare)
        self.work = self._spare - self.room
        self.trims_heap = False
        self._held, self._set_aside, self._whole = 0, 0, self
        self._lock = threading.RLock()  # reentrant, as garbage collection may call `release`

    @property
    def round_bytes(self) -> int:
        """The size limit of one round of messages, in bytes."""
        return min(self.work // 16, self.most_round_bytes)

    def share(self, parts: int) -> "Budget":
        """One of so many equal shares of `work`. All shares use this budget's `room`."""
        share = copy(self)
        share.work, share._whole = self.work // parts, self._whole
        share._set_aside += self.work - share.work
        return share

    def set_aside(self, size: int) -> None:
        """Deduct memory that stays in use from `work`. The next `require` checks what is left."""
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
        """Reserve `size` bytes of `room`, and return whether they fit. If so, `release` them."""
        with self._lock:
            fits = self._whole._held + size <= self.room
            self._whole._held += size * fits
        return fits

    def release(self, size: int) -> None:
        with self._lock:
            self._whole._held -= size

    def trim_heap(self) -> None:
        """Call this between tasks. It keeps a cap where `fit_heap` may not change the allocator."""
        if self.trims_heap:
            return_free_pages()

    def count_spilled(self, size: int) -> None:
        with self._lock:
            self._whole.spilled += size


def _room_in(spare: int) -> int:
    """Return the part of `spare` for stored data.

    It grows faster past 1 GiB, where work gains little. It can be small, since the system caches
    spilled data.
    """
    return max(spare // 5, 0) + max(spare - 1024 * MIB, 0) * 2 // 5


def return_free_pages() -> None:
    """Give free heap pages back to the system, as large arrays cannot reuse small arrays' holes."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def fit_heap(budget: Budget) -> None:
    """Tune glibc's allocator to the budget, for the rest of the process, which must be ours."""
    budget.trims_heap = False
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_ARENA_MAX, 1)  # one arena lets each thread reuse what another frees
        # Larger arrays get pages of their own. Reusing the heap is faster, but leaves holes.
        mallopt(_MMAP_THRESHOLD, min(max(budget.work // 128, MIB // 2), 32 * MIB))
        mallopt(_TRIM_THRESHOLD, min(max(budget.work // 16, MIB), 256 * MIB))
