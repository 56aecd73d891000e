"""Making glibc free memory soon enough for a budget to hold. Other C libraries are left alone."""

import ctypes

from dtolf_mpi.spill.budget import MIB, Budget

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def return_free_pages() -> None:
    """Give free heap pages back to the system, as large arrays cannot reuse small arrays' holes."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def fit_heap(budget: Budget) -> None:
    """Tune glibc's allocator to the budget, for the rest of the process."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_ARENA_MAX, 1)  # one arena lets each thread reuse what another frees
        # Larger arrays get pages of their own. Reusing the heap is faster, but leaves holes.
        mallopt(_MMAP_THRESHOLD, min(max(budget.work // 128, MIB // 2), 32 * MIB))
        mallopt(_TRIM_THRESHOLD, min(max(budget.work // 16, MIB), 256 * MIB))
