"""Libraries that only some formats need. Each is imported when a file first needs it."""

import importlib
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from dtolf_mpi.errors import InputError

REMEDY = "install dtolf-mpi with its extra 'all'"
_GROWTH = {"pyarrow": 24 * 2**20, "plotly": 64 * 2**20, "laspy": 16 * 2**20}


@cache
def arrow(part: str = "") -> Any:
    """Import and return pyarrow, or its submodule `part`."""
    pyarrow = importlib.import_module("pyarrow")
    # pyarrow's own allocator holds on to freed memory, which would break the memory budget.
    pyarrow.set_memory_pool(pyarrow.system_memory_pool())
    return importlib.import_module(f"pyarrow.{part}") if part else pyarrow


def optional(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0].replace("_", "-")
        raise InputError(f"{purpose} needs {library} ({error}); {REMEDY}") from None


def load_hdf5_filters() -> None:
    """Add Blosc, LZ4, Zstandard and the like to HDF5, if they are installed."""
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")


def growth_bytes() -> int:
    """Estimate the memory that the libraries imported so far will add once they are used."""
    return sum(size for name, size in _GROWTH.items() if name in sys.modules)
