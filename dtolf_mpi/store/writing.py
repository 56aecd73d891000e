"""Putting a new store in place, so that it is visible only once it is complete."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from dtolf_mpi.errors import InputError
from dtolf_mpi.io import drafts
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.store.manifest import Manifest, read_manifest, write_manifest


def write_store(team: Team, path: Path, write: Callable[[Path], Manifest]) -> None:
    """Collective. Write the blocks to a new folder, then publish them by writing the manifest."""
    path = Path(os.path.realpath(path))
    folder = team.broadcast(path.with_name(f"{path.name}.{os.urandom(4).hex()}.blocks"))
    earlier = _own_folder(path) if team.rank == 0 else None
    with drafts.unfinished(folder):
        with drafts.naming_faults(folder):
            folder.mkdir(exist_ok=True)
        try:
            manifest = write(folder)
        except OSError:
            if not folder.exists():
                time.sleep(5)  # the rank that removed it knows the cause, and will end the job
            raise
    team.reduce(0)  # from here on, only rank 0 may remove the blocks
    if team.rank == 0:
        with drafts.atomic_write(path) as draft, drafts.unfinished(folder):
            write_manifest(draft, manifest, folder.name)
            drafts.sync(draft)
            drafts.sync(folder)
        if earlier:
            shutil.rmtree(earlier, ignore_errors=True)


def _own_folder(path: Path) -> Path | None:
    """Return the block folder of the store at `path`, or None if it belongs to another manifest."""
    with contextlib.suppress(InputError):
        folder = read_manifest(path)[1]
        if folder.name.rsplit(".", 2)[::2] == [path.name, "blocks"]:
            return folder
    return None
