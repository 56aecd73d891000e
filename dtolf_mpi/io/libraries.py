"""Optional libraries, imported by the first file that needs one."""

import importlib
import sys
from typing import Any

from dtolf_mpi.errors import InputError

_ARROW_BYTES = 24 * 2**20


def arrow(part: str = "") -> Any:
    """pyarrow, or one of its modules."""
    try:
        pyarrow = importlib.import_module("pyarrow")
        # Its own allocator keeps what it frees, where no budget could reach it.
        pyarrow.set_memory_pool(pyarrow.system_memory_pool())
        return importlib.import_module(f"pyarrow.{part}") if part else pyarrow
    except ImportError as error:
        raise InputError(
            f"reading text, and reading or writing Parquet, needs pyarrow ({error}); "
            "pip install 'dtolf-mpi[all]'"
        ) from None


def load_hdf5_filters() -> bool:
    """Whether Blosc, LZ4, Zstandard and the like could be added to HDF5."""
    try:
        importlib.import_module("hdf5plugin")
    except ImportError:
        return False
    return True


def growth_bytes() -> int:
    """What the libraries imported so far will add to the process once they are used."""
    return _ARROW_BYTES * ("pyarrow" in sys.modules)
