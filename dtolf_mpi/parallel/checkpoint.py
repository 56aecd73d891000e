"""Finished work on disk, for a job that is run again after it was killed.

A job is a few *decisions*, such as its boxes, and then many *tasks* that depend on nothing else.
Each is one file: packed values and a checksum. A file that fails its checksum is done again.
"""

import dataclasses
import fcntl
import hashlib
import os
import pickle
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from dtolf_mpi.errors import InputError
from dtolf_mpi.parallel.monitor import Monitor
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.spill.packing import pack, size_of, unpack

T = TypeVar("T")
R = TypeVar("R")
Keep = Callable[[T], object]

_SUFFIX = ".dtolf-checkpoint"
_LOCK = ".dtolf-lock"
_PLAIN = {"_frombuffer", "_reconstruct", "ndarray", "dtype", "scalar", "Counter"}


class Checkpoint:
    """Saved decisions and task results. With no folder, it runs everything and saves nothing."""

    def __init__(self, team: Team, monitor: Monitor) -> None:
        self._team, self._monitor = team, monitor
        self.folder: Path | None = None
        self._lock: tuple[Path, IO[bytes]] | None = None
        self._lineage = ""  # ids of the decisions so far; a saved task is valid only under these

    def lock(self) -> None:
        """Refuse a folder that a running job uses. The system unlocks it however that job ends."""
        if not self.folder or self._team.rank:
            return
        path = self.folder / _LOCK
        file = path.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.stat(path)  # it is gone if the other job has just ended
        except (BlockingIOError, FileNotFoundError):
            file.close()
            raise InputError(
                f"another job is using the checkpoint folder {self.folder}; "
                "wait for it to end, or use another folder"
            ) from None
        except OSError:  # some cluster file systems have no locks
            pass
        self._lock = path, file

    def unlock(self, removes_folder: bool) -> None:
        if self._lock:
            (path, file), self._lock = self._lock, None
            with file, suppress(OSError):  # the folder may hold other files too
                path.unlink()
                if removes_folder:
                    path.parent.rmdir()

    def begin(self, job: dict[str, Any]) -> None:
        """Collective. Refuse a folder that holds another job."""
        earlier = self.decide("job", lambda: job)
        for name in job | earlier:
            if earlier.get(name) != job.get(name):
                values = "" if name == "data" else f" ({earlier.get(name)}, not {job.get(name)})"
                raise InputError(
                    f"the checkpoint in {self.folder} is of a job that differs in its {name}"
                    f"{values}; use another folder, or remove this one"
                )

    def decide(self, name: str, choose: Callable[[], R]) -> R:
        """Collective. Return the saved decision, or call `choose`, which may communicate."""
        if not self.folder:
            return choose()
        team, path = self._team, self._path(name)
        saved = team.broadcast(next(_load(path)) if not team.rank and _is_whole(path) else None)
        if saved is None:
            saved = team.broadcast(secrets.token_hex(8)), choose()
            if team.rank == 0:
                with _saving(path) as save:
                    save(saved)
        self._lineage += saved[0]
        return saved[1]

    def has(self, task: str) -> bool:
        return bool(self.folder) and _is_whole(self._path(task))

    def run(self, task: str, work: Callable[[Keep[T]], R], keep: Keep[T]) -> R:
        """Run `work(keep)` and save it, or replay its calls of `keep` and its result from disk."""
        if not self.folder:
            return work(keep)
        if self.has(task):
            self._monitor.count("resumed", 1)
            values = _load(self._path(task))
            while not isinstance(value := next(values), list):
                keep(value[0])
            return value[0]
        with _saving(self._path(task)) as save:
            result = work(lambda value: (save((value,)), keep(value)))
            save([result])
        return result

    def once(self, task: str, work: Callable[[], R]) -> R:
        return self.run(task, lambda _: work(), lambda _: None)

    def discard(self) -> None:
        """Collective. Delete the checkpoint. Call this once the job's result is safe."""
        if self.folder and self._team.reduce(1) and self._team.rank == 0:
            for path in self.folder.glob(f"*{_SUFFIX}"):
                path.unlink()

    def _path(self, name: str) -> Path:
        assert self.folder
        lineage = hashlib.sha256(self._lineage.encode()).hexdigest()[:16]
        return self.folder / f"{name}-{lineage}{_SUFFIX}"


class _DataOnly(pickle.Unpickler):
    """An unpickler of plain data only, since others may be able to write to the folder."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package in ("numpy", "collections") and name in _PLAIN:
            return super().find_class(module, name)
        if package == "dtolf_mpi" and "." not in name and "__main__" not in module:
            found = super().find_class(module, name)
            if dataclasses.is_dataclass(found) or hasattr(found, "_fields"):
                return found
        raise InputError(f"a checkpoint names {module}.{name}, which is not data; remove it")


@contextmanager
def _saving(path: Path) -> Iterator[Callable[[object], None]]:
    draft, checksum = path.with_stem(f"{path.stem}-{secrets.token_hex(4)}"), _seed(path)

    def write(parts: list[Any]) -> None:
        nonlocal checksum
        try:
            with draft.open("ab") as file:
                for part in parts:
                    file.write(part)
                    checksum = zlib.crc32(part, checksum)
        except OSError as error:
            raise OSError(f"cannot write a checkpoint to {path.parent}: {error.strerror}") from None

    def save(value: object) -> None:
        parts = pack(value)
        write([size_of(parts).to_bytes(8, "little"), *parts])

    try:
        yield save
        write([checksum.to_bytes(4, "little")])
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _seed(path: Path) -> int:
    return zlib.crc32(os.fsencode(path.name))  # so that a renamed file fails its checksum


def _is_whole(path: Path) -> bool:
    if not path.is_file():
        return False
    checksum = _seed(path)
    with path.open("rb") as file:
        while piece := file.read(2**20):
            checksum = zlib.crc32(piece, checksum)
    return checksum == zlib.crc32(bytes(4))  # what any bytes give when their own CRC follows them


def _load(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while True:
            data = np.empty(int.from_bytes(file.read(8), "little"), np.uint8)
            file.readinto(data.data)
            yield unpack(data, _DataOnly)[0]
