"""Outputs are checked before the work, written atomically, and never written over an input."""

import os
import secrets
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from dtolf_mpi.errors import InputError

_SYNC_SECONDS = 0.02
_unfinished: set[Path] = set()
_agreed: dict[Path, Path] = {}
_ending = threading.RLock()


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    if len({os.path.realpath(path) for path in outputs}) < len(outputs):
        raise InputError(f"{outputs[0]} is named for two outputs")
    for path in outputs:
        try:
            if path.exists():
                if any(map(path.samefile, inputs)):
                    raise InputError(f"cannot write {path}: it is an input")
                if not path.is_file():
                    raise InputError(f"cannot write {path}: it is not an ordinary file")
                if not os.access(path, os.W_OK):
                    raise InputError(f"cannot write {path}: it is read-only")
            draft = draft_for(path)
            draft.touch(exist_ok=False)
            draft.unlink()
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None


def draft_for(path: Path) -> Path:
    new = Path(os.path.realpath(path)).with_name(f".dtolf-{secrets.token_hex(8)}.part")
    return _agreed.get(path, new)


def agree_on_drafts(drafts: Mapping[Path, Path]) -> None:
    """Fix each output's draft for the rest of the process, so that any rank can remove it.

    The rank that is told to stop ends the whole job, and the one that writes gets no say.
    """
    _agreed.update(drafts)


@contextmanager
def unfinished(draft: Path) -> Iterator[Path]:
    """Remove a file or folder if the body fails, or `discard_drafts` is called meanwhile."""
    with _ending:
        _unfinished.add(draft)
    try:
        yield draft
    except BaseException:
        _remove(draft)
        raise
    finally:
        with _ending:
            _unfinished.discard(draft)


def discard_drafts() -> None:
    """Remove all drafts before the process ends. After this, no thread can start or finish one."""
    _ending.acquire()
    for draft in [*_unfinished, *_agreed.values()]:
        _remove(draft)


def _remove(draft: Path) -> None:
    # A folder is renamed first, so that other ranks can no longer add files to it. Every rank helps
    # to remove it, since the first rank to finish aborts the whole job.
    doomed = draft.with_name(f".{draft.name}.part")
    if draft.is_dir():
        with suppress(OSError):
            draft.rename(doomed)
    else:
        with suppress(OSError):  # this rank's node may not have the folder
            draft.unlink()
    for _ in range(2):  # twice, since a file may have been created during the first pass
        shutil.rmtree(doomed, ignore_errors=True)


@contextmanager
def atomic_write(path: Path, draft: Path | None = None) -> Iterator[Path]:
    """Yield a draft that replaces `path` once it is complete and on disk."""
    with unfinished(draft or draft_for(path)) as draft, naming_faults(path):
        draft.touch(exist_ok=False)
        if path.exists():
            shutil.copymode(path, draft)
        yield draft
        sync(draft)
        draft.replace(os.path.realpath(path))


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def syncing(path: Path) -> Iterator[None]:
    """Move a large file to the disk while the body writes it, so that the last sync is short."""
    is_done = threading.Event()

    def follow() -> None:
        while not is_done.wait(_SYNC_SECONDS):
            sync(path)

    with ThreadPoolExecutor(1) as pool:
        follower = pool.submit(follow)
        try:
            yield
        finally:
            is_done.set()
    follower.result()  # the system reports a failed write only once


def reserve_space(path: Path, size: int) -> None:
    """Allocate the space now, since on a full disk some MPI-IO libraries only warn and go on."""
    if size and hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, size)


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    """Reword an OS error in the body as "cannot write `path`", with its cause."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # h5py fails again on closing a file that it could not write, and that hides the cause.
        cause = error if isinstance(error, OSError) else error.__context__
        if isinstance(cause, OSError) and cause.errno:
            raise OSError(f"cannot write {path}: {os.strerror(cause.errno)}") from None
        raise
