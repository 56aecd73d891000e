"""Timing a whole command, and its memory over all its processes."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

# These two pin OpenBLAS to a slow kernel on some machines.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
} | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int

    def cells(self):
        seconds = f"{self.seconds:.2f}" if self.seconds >= 0.1 else f"{self.seconds:.2g}"
        return seconds, f"{self.peak_bytes >> 20:,}"


def wants_more(times, repeats):
    """Long runs vary little, so they are not repeated."""
    return len(times) < repeats and sum(times) < 2 * repeats


def seconds_of(command, **variables):
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), env=ENVIRONMENT | variables, check=True)
    return time.perf_counter() - start


def peak_bytes_of(command, **variables):
    """The sum of each process's own peak, which is at least the peak of their sum. Linux only."""
    process = psutil.Popen(list(map(str, command)), env=ENVIRONMENT | variables)
    peaks = {}
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):  # a process just ended
            for member in [process, *process.children(recursive=True)]:
                status = Path(f"/proc/{member.pid}/status").read_text()
                peaks[member.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return sum(peaks.values())


def measure(command, repeats, **variables):
    """Memory comes from a run of its own, which also warms the caches: watching costs time."""
    peak, times = peak_bytes_of(command, **variables), []
    while wants_more(times, repeats):
        times.append(seconds_of(command, **variables))
    if times[0] < 3:  # the first run may have compiled, which would show in so small a job
        peak = peak_bytes_of(command, **variables)
    return Measurement(statistics.median(times), peak)


def measure_contender(command, repeats, threads):
    """A contender is one process. It prints its peak, and its seconds if only a call counts."""
    variables = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    times, words = [], list(map(str, command))
    while wants_more(times, repeats):
        start = time.perf_counter()
        peak, *seconds = subprocess.check_output(words, env=ENVIRONMENT | variables).split()
        times.append(float(seconds[0]) if seconds else time.perf_counter() - start)
    return Measurement(statistics.median(times), int(peak))
