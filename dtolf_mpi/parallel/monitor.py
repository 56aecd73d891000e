"""One rank's account of its work: where it is now, and what each phase cost."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class Monitor:
    def __init__(self) -> None:
        self.current, self.done, self.steps = "start", 0, 1
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.bytes_sent: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.facts: dict[str, Any] = {}  # choices that are the same on every rank
        self._is_aside = False
        self._lock = threading.Lock()

    @contextmanager
    def phase(self, name: str, steps: int = 1) -> Iterator[None]:
        self.done, self.steps = 0, steps
        if self._is_aside:
            yield
            return
        self.current, start = name, time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    @contextmanager
    def aside(self, name: str) -> Iterator[None]:
        """One phase for a whole second search, whose counts must not add to those of the first."""
        with self.phase(name):
            counts, facts, self._is_aside = self.counts.copy(), dict(self.facts), True
            yield
            self.counts, self.facts, self._is_aside = counts, facts, False

    def advance(self, steps: int = 1) -> None:
        with self._lock:
            self.done += steps

    def count(self, name: str, amount: int) -> None:
        with self._lock:
            self.counts[name] += int(amount)

    def count_all(self, amounts: Mapping[str, int]) -> None:
        for name, amount in amounts.items():
            self.count(name, amount)

    def record_sent(self, size: int) -> None:
        self.bytes_sent[self.current] += int(size)
