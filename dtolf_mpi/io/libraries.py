"""Optional libraries, imported by the first file that needs one."""

import importlib
import sys
from contextlib import suppress
from typing import Any

from dtolf_mpi.errors import InputError

_GROWTH = {"pyarrow": 24 * 2**20, "plotly": 64 * 2**20}
REMEDY = "install dtolf-mpi with its extra 'all'"


def arrow(part: str = "") -> Any:
    """pyarrow, or one of its modules."""
    try:
        pyarrow = importlib.import_module("pyarrow")
        # Its own allocator keeps what it frees, where no budget could reach it.
        pyarrow.set_memory_pool(pyarrow.system_memory_pool())
        return importlib.import_module(f"pyarrow.{part}") if part else pyarrow
    except ImportError as error:
        raise InputError(
            f"reading text, and reading or writing Parquet, needs pyarrow ({error}); {REMEDY}"
        ) from None


def plotly() -> None:
    try:
        importlib.import_module("plotly.offline")
    except ImportError as error:
        raise InputError(f"a report needs plotly ({error}); {REMEDY}") from None


def load_hdf5_filters() -> None:
    """Add Blosc, LZ4, Zstandard and the like to HDF5, if they are installed."""
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")


def growth_bytes() -> int:
    """What the libraries imported so far will add to the process once they are used."""
    return sum(size for name, size in _GROWTH.items() if name in sys.modules)
