"""Compiling kernels, with a disk cache that ranks, jobs and nodes with different CPUs can share.

numba's own cache numbers a function's signatures in the order they arrive, so processes that
compile different ones at once can load each other's code. It also misses edits to a callee in
another file. Here each entry is one file, named after all that decides its code: the source of
every kernel, the tool versions, the processor and the signature. So all its writers agree.

The cache never ends a job. An entry that cannot be read is compiled again, and one that cannot be
written is done without.
"""

import functools
import hashlib
import logging
import os
import pickle
import secrets
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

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
_HARMLESS_SETTINGS = "CACHE_DIR", "NUM_THREADS", "THREADING_LAYER"  # they change no kernel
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


class _Entry(NullCache):  # type: ignore[misc]
    """One compiled signature on disk: a checksum, and then numba's own pickle of it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own cache first imports its whole compiler and scipy, which takes longer than a
        # small job. Only compiling needs them, as long as kernels do not allocate.
        try:
            checksum, _, pickled = self._path.read_bytes().partition(b"\n")
        except OSError:
            _say_once("compiling kernels; later runs load them from the cache")
            return None
        if checksum != self._checksum(pickled):
            _say_once(f"compiling kernels again, since some are damaged in {self._path.parent}")
            return None
        return CompileResult._rebuild(context, *pickle.loads(pickled))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        pickled, folder = dumps(compiled._reduce()), self._path.parent
        draft = folder / f".{secrets.token_hex(8)}.part"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(self._checksum(pickled) + b"\n" + pickled)
            draft.replace(self._path)
        except OSError as error:
            _say_once(
                f"cannot write to the kernel cache {folder}: {error.strerror}; so the next run "
                "compiles too, unless NUMBA_CACHE_DIR names another folder"
            )
            with suppress(OSError):
                draft.unlink()

    def _checksum(self, pickled: bytes) -> bytes:
        return hashlib.sha256(self._path.name.encode() + pickled).hexdigest().encode()


def _compile(function: Callable[..., R], signature: tuple[Any, ...]) -> Callable[..., R]:
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, **_OPTIONS)
    name = f"{function.__name__}-{_digest(function.__module__, function.__name__, signature)}"
    dispatcher._cache = _Entry(cache_root() / f"{name}.kernel")
    dispatcher.compile(signature)
    return cast(Callable[..., R], dispatcher)


@functools.cache
def cache_root() -> Path:
    """The folder for this install and processor. It stays valid if it is copied elsewhere."""
    base = os.getenv("NUMBA_CACHE_DIR") or os.getenv("XDG_CACHE_HOME") or "~/.cache"
    tools = sys.version_info[:2], numba.__version__, llvmlite.__version__, np.__version__
    processor = cpu_target.target_context.codegen().magic_tuple()
    settings = [
        (name, value)
        for name, value in sorted(os.environ.items())
        if name.startswith("NUMBA_") and not name.endswith(_HARMLESS_SETTINGS)
    ]
    key = _digest(_sources(Path(__file__).parent), tools, processor, settings)
    return Path(os.path.expanduser(base), "dtolf-mpi", key)


def is_cached(kernel: Callable[..., Any]) -> bool:
    with suppress(OSError):
        return any(cache_root().glob(f"{kernel.__name__}-*.kernel"))
    return False


def source_digest() -> str:
    """Return a hash of the whole package's Python source."""
    return _digest(_sources(Path(__file__).parent.parent))


def _sources(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.rglob("*.py"))]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@functools.cache
def _say_once(message: str) -> None:
    """As a warning, so that Python shows it to callers who have set up no logging."""
    logging.getLogger(__name__).warning(message)
