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
        self._lock = threading.Lock()

    @contextmanager
    def phase(self, name: str, steps: int = 1) -> Iterator[None]:
        self.current, self.done, self.steps = name, 0, steps
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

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
