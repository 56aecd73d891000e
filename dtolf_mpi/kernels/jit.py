"""Compiling kernels, with a disk cache that ranks, jobs and nodes with different CPUs can share.

numba numbers a function's cached signatures in the order they arrive, so processes that compile
different ones at once can load each other's code. It also misses edits to a callee in another
file. So a cache folder is named after everything that decides the code: every kernel's source, the
tool versions, the CPU and the signature. It holds one entry, and all writers write the same code.
"""

import functools
import hashlib
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.caching import FunctionCache

P = ParamSpec("P")
R = TypeVar("R")

# Casts for compiled code. An unsigned index spares numba's check for a negative one.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint64)
unsigned32 = cast(Callable[[Any], int], np.uint32)

# No kernel allocates, so reference counts would only slow the inner loops.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_HELPER_OPTIONS = _OPTIONS | {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_compiling = threading.Lock()


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only other compiled code calls."""
    return cast(Callable[P, R], numba.njit(function, fastmath=False, **_HELPER_OPTIONS))


def reordering_helper(function: Callable[P, R]) -> Callable[P, R]:
    """A helper whose sums may be reordered and fused, so that they vectorise. For filters only."""
    options = _HELPER_OPTIONS | {"fastmath": {"reassoc", "contract"}}
    return cast(Callable[P, R], numba.njit(function, **options))


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that Python calls, on first use."""
    compiled: dict[object, Callable[..., R]] = {}

    @functools.wraps(function)
    def call(*args: Any) -> R:
        key = _shape_of(args)
        if key not in compiled:
            with _compiling:
                if key not in compiled:
                    compiled[key] = _compile(function, tuple(map(numba.typeof, args)))
        return compiled[key](*args)

    return cast(Callable[P, R], call)


def _shape_of(value: object) -> object:
    """Return a key that separates the same types as `numba.typeof`, in a tenth of its time."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return (type(value), *map(_shape_of, value)) if isinstance(value, tuple) else type(value)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own method first imports its whole compiler and scipy, which takes longer than a
        # small job. Only compiling needs them, as long as kernels do not allocate.
        return self._load_overload(signature, context)


def _compile(function: Callable[..., R], signature: tuple[Any, ...]) -> Callable[..., R]:
    entry = _digest(function.__module__, function.__name__, signature)
    folder = cache_root() / f"{function.__name__}-{entry}"
    if not folder.exists():
        _announce_compiling()
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, **_OPTIONS)
    if is_writable(folder):
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            dispatcher._cache = _Cache(function)
        finally:
            numba.config.CACHE_DIR = users_folder
    dispatcher.compile(signature)
    return cast(Callable[..., R], dispatcher)


@functools.cache
def cache_root() -> Path:
    base = os.getenv("NUMBA_CACHE_DIR") or os.getenv("XDG_CACHE_HOME") or "~/.cache"
    sources = __file__, _sources(Path(__file__).parent)  # numba keeps each install apart too
    tools = sys.version, numba.__version__, np.__version__
    cpu = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return Path(os.path.expanduser(base), "dtolf-mpi", _digest(sources, tools, cpu, settings))


def is_cached(kernel: Callable[..., Any]) -> bool:
    return any(cache_root().glob(f"{kernel.__name__}-*/*/*.nbc"))


def source_digest() -> str:
    """Return a hash of the whole package's Python source."""
    return _digest(_sources(Path(__file__).parent.parent))


def _sources(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.rglob("*.py"))]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def is_writable(folder: Path) -> bool:
    """Make the folder and try a write. If that fails, numba would use its own, unsafe cache."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@functools.cache
def _announce_compiling() -> None:
    """Log the notice once, as a warning, which Python shows even if logging is not set up."""
    logging.getLogger(__name__).warning("compiling kernels; later runs load them from the cache")
