"""All that one job owns on a rank: its memory budget, threads, statistics and checkpoint."""

import logging
import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from copy import copy
from itertools import chain, islice
from pathlib import Path
from typing import Self, TypedDict, TypeVar

import numpy as np

from dtolf_mpi.arguments import check_whole, parse_memory
from dtolf_mpi.errors import InputError
from dtolf_mpi.parallel.checkpoint import Checkpoint
from dtolf_mpi.parallel.limits import default_scratch, find_limits, resident_bytes
from dtolf_mpi.parallel.monitor import Monitor
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.spill.budget import Budget
from dtolf_mpi.spill.packing import pack, unpack

T = TypeVar("T")
R = TypeVar("R")
Folder = str | os.PathLike[str]


class Resources(TypedDict, total=False):
    """What users may say about cores, memory and disks. None of it changes a result."""

    threads: int | None
    memory: int | str | None
    scratch: Folder | None
    checkpoint: Folder | None


class Job:
    """Collective to make. So are `use`, `for_own`, `shift` and leaving its context.

    Leave the context only once the result is safe, since that removes the checkpoint.
    """

    def __init__(self, team: Team) -> None:
        self.team, self._limits = team, find_limits(team.comm)
        self.threads = self._limits.cores
        self.partitions_per_rank: int | None = None  # None: chosen from the input's size
        self.is_stopped = False
        self.whole: Job | None = None  # the job that this one is a `part` of
        self.monitor = Monitor(warns=team.rank == 0)
        self.checkpoint = Checkpoint(team, self.monitor)
        self._limit_memory(None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.is_stopped = True
        try:
            if error_type is None:
                self.checkpoint.discard()
        finally:
            self.checkpoint.unlock(removes_folder=error_type is None)

    def check_running(self) -> None:
        """End this thread's task, if the job has ended without it, as after Ctrl-C."""
        if (self.whole or self).is_stopped:
            raise CancelledError

    def use(self, given: Resources) -> None:
        with self.team.collective_errors():
            if (threads := given.get("threads")) is not None:
                self.threads = check_whole("threads", threads)
            cap = None if (memory := given.get("memory")) is None else parse_memory(memory)
            scratch = _writable("scratch", given.get("scratch"))
            self.checkpoint.folder = _writable("checkpoint", given.get("checkpoint"))
            self.checkpoint.lock()
        self._limit_memory(cap, scratch)
        self.budget.trims_heap = bool(cap)
        if advice := self.binding_advice(threads):
            logging.getLogger(__name__).info(advice)

    def binding_advice(self, threads: int | None = None) -> str | None:
        """Collective. On rank 0, say so if the launcher leaves most cores of some node idle."""
        binding = self._limits.binding
        findings = self.team.gather(binding.advice(threads) if binding else None)
        return next(filter(None, findings), None)

    def _limit_memory(self, cap: int | None, scratch: Path | None) -> None:
        """By default, the cap is this rank's share of what its node offers."""
        cap = cap or self._limits.memory
        cap, spare = self.team.reduce([cap, cap - resident_bytes()], "MIN").tolist()
        self.budget = Budget(cap, spare, scratch or default_scratch())

    @property
    def task_bytes(self) -> int:
        """What each thread may use."""
        return self.budget.work // self.threads

    @contextmanager
    def aside(self, phase: str) -> Iterator[None]:
        """A second search within the job: it is one phase, counts nothing, and saves nothing."""
        folder, self.checkpoint.folder = self.checkpoint.folder, None
        with self.monitor.aside(phase):
            yield
        self.checkpoint.folder = folder

    @contextmanager
    def part(self, is_alone: bool) -> Iterator["Job"]:
        """A job within this one, whose counts add to these. It saves no checkpoint.

        One that `is_alone` has no other rank, and one thread with that thread's share of memory.
        """
        part = copy(self)
        part.team, part.threads = (Team(None), 1) if is_alone else (self.team, self.threads)
        part.budget = self.budget.share(self.threads if is_alone else 1)
        part.whole = self.whole or self
        part.monitor = Monitor(warns=self.monitor.warns and not is_alone)
        part.checkpoint = Checkpoint(part.team, part.monitor)
        yield part
        self.monitor.count_all(part.monitor.counts)
        if not is_alone:
            self.monitor.warns = part.monitor.warns

    def fit_tasks(self, size: int, purpose: str) -> None:
        """Use no more threads than can each have `size` bytes, and refuse if not even one can."""
        self.budget.require(size, purpose)
        self.threads = min(self.threads, self.budget.work // max(size, 1))

    def run_tasks(self, task: Callable[[T], object], items: Iterable[T], size: int = 1) -> None:
        """Call `task` for each item, on the threads that have `size` bytes. It must not use MPI."""
        (threads, waiting), lock = self._threads_for(items, size), threading.Lock()

        def work() -> None:
            while True:
                with lock:
                    drawn = list(islice(waiting, 1))
                if not drawn:
                    return
                self.check_running()
                task(drawn.pop())
                self.budget.trim_heap()

        if threads <= 1:
            return work()
        pool = ThreadPoolExecutor(threads)
        try:
            for worker in as_completed([pool.submit(work) for _ in range(threads)]):
                worker.result()
        finally:
            waiting = iter(())  # an error must not wait for the rest
            pool.shutdown(wait=False)

    def imap(self, task: Callable[[T], R], items: Iterable[T], size: int) -> Iterator[R]:
        """`map`, while the threads that have `size` bytes work ahead. The task must not use MPI."""
        threads, items = self._threads_for(items, size)

        def work(item: T) -> R:
            self.check_running()
            return task(item)

        if threads <= 1:
            yield from map(work, items)
            return
        with ThreadPoolExecutor(threads) as pool:
            futures = (pool.submit(work, item) for item in items)
            started = deque(islice(futures, threads))
            while started:
                started.extend(islice(futures, 1))
                yield started.popleft().result()

    def _threads_for(self, items: Iterable[T], size: int) -> tuple[int, Iterator[T]]:
        """How many threads to use, and the items. A thread with no item would slow a small job."""
        waiting = iter(items)
        first = deque(islice(waiting, max(1, min(self.threads, self.budget.work // size))))
        handed_on = (first.popleft() for _ in range(len(first)))  # so that each can be freed
        return len(first), chain(handed_on, waiting)

    def for_own(
        self,
        partitions: int,
        task: Callable[[int], object],
        sync: Callable[[], object] | None = None,
    ) -> None:
        """Run a task for each of this rank's partitions, and agree on errors.

        The collective `sync` is called once, when each thread has done its first task.
        """
        own = self.team.own(partitions)
        self.monitor.done, self.monitor.steps = 0, len(own)
        first = own[: self.threads if sync else 0]

        def counted(number: int) -> None:
            task(number)
            self.monitor.advance()

        def run(numbers: range) -> None:
            with self.team.collective_errors():
                self.run_tasks(counted, numbers)

        if sync:
            run(first)
            sync()
        run(own[len(first) :])

    def shift(self, value: T, ranks: int) -> T:
        """Send a value `ranks` places on around the ring, and return the one that arrives."""
        if not self.team.comm:
            return value
        packet = np.concatenate(pack(value))
        self.monitor.record_sent(len(packet))
        to, source = ((self.team.rank + way) % self.team.size for way in (ranks, -ranks))
        arrival = np.empty(self.team.comm.sendrecv(len(packet), to, source=source), np.uint8)
        self.team.comm.Sendrecv(packet, to, recvbuf=arrival, source=source)
        return unpack(arrival)[0]


def _writable(name: str, folder: Folder | None) -> Path | None:
    if folder is None:
        return None
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to the {name} folder {folder}: {error.strerror}") from None
    return Path(folder)
