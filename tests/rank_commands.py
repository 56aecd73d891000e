"""Commands that end, print, crash or are killed on real ranks."""

import io
import os
import pickle
import signal
import sys
from contextlib import redirect_stderr
from pathlib import Path

import pytest
from mpi4py import MPI

comm = MPI.COMM_WORLD


def end_each_command(output, *lines):
    """For each: every rank's exit status and what it said, and whether the folder is as it was."""
    from dtolf_mpi.cli.main import main

    def files():
        return {} if comm.rank else {path: path.stat().st_mtime_ns for path in Path().iterdir()}

    endings = {}
    for line in lines:
        sys.argv[1:], before = [*line.split(), "--quiet"], files()
        with redirect_stderr(io.StringIO()) as said, pytest.raises(SystemExit) as ending:
            main()
        endings[line] = comm.allgather((ending.value.code, said.getvalue())), files() == before
    if comm.rank == 0:
        Path(output).write_bytes(pickle.dumps(endings))


def print_each_command(output, *lines):
    from opening import printed

    printouts = {line: printed(*line.split(), comm=comm) for line in lines}
    if comm.rank == 0:
        Path(output).write_bytes(pickle.dumps(printouts))


def kill_one_rank(phase, *arguments):
    """As it enters a phase; in the local one, after its first partition."""
    from dtolf_mpi.cli.main import main
    from dtolf_mpi.parallel.monitor import Monitor

    hook = "advance" if phase == "local" else "phase"
    original = getattr(Monitor, hook)

    def dying(monitor, *given):
        if comm.rank == 1 and phase == (monitor.current if phase == "local" else given[0]):
            os.kill(os.getpid(), signal.SIGKILL)
        return original(monitor, *given)

    setattr(Monitor, hook, dying)
    sys.argv[1:] = arguments
    main()


def crash_one_rank(*arguments):
    from dtolf_mpi.cli.main import main
    from dtolf_mpi.detectors.lof import pipeline

    if comm.rank == 1:
        pipeline.find_unsafe = lambda *_: 1 / 0
    sys.argv[1:] = arguments
    main()
