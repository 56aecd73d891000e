"""One rank's account of its work: where it is now, and what each phase cost."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_SEARCHES = "local", "block pairs", "thin"  # phases whose steps cost alike, and may take hours
_TRIAL_SECONDS, _LONG_SECONDS = 10.0, 180.0


class Monitor:
    def __init__(self, warns: bool = False) -> None:
        """One that `warns` says once if a search turns out to be long, and adds any `advice`."""
        self.warns, self.advice = warns, ""
        self._first_step = 0.0, 0  # when it ended, and what was done by then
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
            if not self.done:  # the first step may have compiled, so it is not timed
                self._first_step = time.perf_counter(), steps
            self.done += steps
            if self.warns and self.current in _SEARCHES:
                self._warn_if_long()

    def _warn_if_long(self) -> None:
        seconds, done = time.perf_counter() - self._first_step[0], self.done - self._first_step[1]
        left = seconds * (self.steps - self.done) / max(done, 1)
        if seconds >= _TRIAL_SECONDS and left > _LONG_SECONDS:
            self.warns = False
            about = f"{left / 3600:,.1f} hours" if left > 7200 else f"{left / 60:.0f} minutes"
            message = f"at its pace so far, this exact search will take about {about} more"
            logging.getLogger(__name__).warning("; ".join(filter(None, [message, self.advice])))

    def count(self, name: str, amount: int) -> None:
        with self._lock:
            self.counts[name] += int(amount)

    def count_all(self, amounts: Mapping[str, int]) -> None:
        for name, amount in amounts.items():
            self.count(name, amount)

    def record_sent(self, size: int) -> None:
        self.bytes_sent[self.current] += int(size)
