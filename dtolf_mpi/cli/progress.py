"""A progress bar for runs that turn out to be long."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dtolf_mpi.parallel.monitor import Monitor

_DELAY_SECONDS = 3.0


@contextmanager
def showing_progress(monitor: Monitor) -> Iterator[None]:
    finished = threading.Event()
    thread = threading.Thread(target=_draw, args=(monitor, finished), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _draw(monitor: Monitor, finished: threading.Event) -> None:
    if finished.wait(_DELAY_SECONDS):
        return
    from tqdm import tqdm

    interval = 0.25 if sys.stderr.isatty() else 2.0
    layout = "{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}"
    with tqdm(
        desc=monitor.current,
        total=monitor.steps,
        initial=monitor.done,
        bar_format=layout,
        leave=False,
    ) as bar:
        while not finished.wait(interval):
            bar.total, bar.n = monitor.steps, monitor.done
            bar.set_description_str(monitor.current)
