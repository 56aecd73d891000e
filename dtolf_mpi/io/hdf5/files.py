"""Opening HDF5 files: through MPI-IO where h5py and the job have it, and never with locks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from dtolf_mpi.errors import InputError, unreadable

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def has_mpi_io() -> bool:
    """Return whether h5py has MPI-IO, several ranks are running, and any thread may call MPI."""
    if not h5py.get_config().mpi:
        return False
    from mpi4py import MPI

    is_running = MPI.Is_initialized() and MPI.Query_thread() == MPI.THREAD_MULTIPLE
    return is_running and MPI.COMM_WORLD.size > 1


def open_file(path: Path, mode: str, comm: "Intracomm | None" = None) -> h5py.File:
    """Open a file: collectively if `comm` is given, which needs MPI-IO, and otherwise alone."""
    options: dict[str, Any] = {"locking": False}  # Lustre and NFS may refuse locks
    if has_mpi_io():
        from mpi4py import MPI

        options = {"driver": "mpio", "comm": comm or MPI.COMM_SELF}
    return h5py.File(path, mode, **options)


@contextmanager
def reading(path: Path, in_bulk: bool = False) -> Iterator[h5py.File]:
    """Open a file to read, with MPI-IO only if `in_bulk`. Failures become input errors."""
    with blaming(path):
        # Open plainly first: a failed MPI-IO open hides its cause, and breaks MPI's shutdown.
        file = h5py.File(path, "r", locking=False)
        if in_bulk and has_mpi_io():
            file.close()
            file = open_file(path, "r")
        with file:
            yield file


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn a failure to read this file into an input error."""
    try:
        yield
    except (OSError, KeyError, RuntimeError) as error:
        if getattr(error, "errno", None) or h5py.is_hdf5(path):
            raise unreadable(path, error) from None
        raise InputError(f"{path} is not an HDF5 file{_advice(path)}") from None


def _advice(path: Path) -> str:
    with path.open("rb") as file:
        if file.read(3) == b"CDF":
            return ", but classic NetCDF; convert it with: nccopy -k nc4 OLD.nc NEW.nc"
    return "; in MATLAB, save it with -v7.3" if path.suffix.lower() == ".mat" else ""
