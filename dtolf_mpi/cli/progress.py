"""Progress of runs that turn out to be long: a bar on a terminal, and plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from dtolf_mpi.parallel.monitor import Monitor

_DELAY_SECONDS = 3.0
_LONGEST_PAUSE_SECONDS = 300.0


@contextmanager
def showing_progress(monitor: Monitor) -> Iterator[None]:
    finished = threading.Event()
    show = _draw_bar if sys.stderr and sys.stderr.isatty() else _write_lines
    thread = threading.Thread(target=show, args=(monitor, finished), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _write_lines(monitor: Monitor, finished: threading.Event) -> None:
    """The pauses double, so that a short run shows life and a long one does not fill its log."""
    start, pause = time.monotonic(), _DELAY_SECONDS
    while not finished.wait(pause):
        percent = min(100, 100 * monitor.done // max(monitor.steps, 1))
        elapsed = timedelta(seconds=round(time.monotonic() - start))
        # One write, so that no other message lands within the line.
        print(f"{monitor.current}: {percent:3}% after {elapsed}\n", end="", file=sys.stderr)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _draw_bar(monitor: Monitor, finished: threading.Event) -> None:
    if finished.wait(_DELAY_SECONDS):
        return
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}"
    with tqdm(
        desc=monitor.current,
        total=monitor.steps,
        initial=monitor.done,
        bar_format=layout,
        leave=False,
    ) as bar:
        while not finished.wait(0.25):
            bar.total, bar.n = monitor.steps, monitor.done
            bar.set_description_str(monitor.current)
