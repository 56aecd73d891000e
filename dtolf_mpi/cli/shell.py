"""What every command shares: joining the launcher's ranks, reporting errors, and ending."""

import argparse
import contextlib
import gc
import io
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from dtolf_mpi.cli.progress import showing_progress
from dtolf_mpi.errors import InputError, Question
from dtolf_mpi.io.drafts import discard_drafts
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.launcher import launched_rank, launched_world
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.version import __version__


class Parser(argparse.ArgumentParser):
    """An argument parser. Each command sets the default `run`, a function of (job, arguments)."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Join --missing-values to its value, or argparse would take -9999,0 for an option."""
        words = list(sys.argv[1:] if args is None else args)
        while "--missing-values" in words[:-1]:
            at = words.index("--missing-values")
            words[at : at + 2] = [f"{words[at]}= {words[at + 1]}"]  # the space protects "--"
        return super().parse_known_args(words, namespace)

    def add_version(self) -> None:
        self.add_argument("--version", action="version", version=f"dtolf-mpi {__version__}")


def as_typed(error: InputError) -> str:
    """Return an error's message, with any options spelled as they are typed in a shell."""
    return error.for_command() if isinstance(error, Question) else str(error)


def path_ending_in(suffixes: Sequence[str]) -> Callable[[str], Path]:
    def parse(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text} must end in {' or '.join(suffixes)}")
        return Path(text)

    return parse


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**63:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


def run_command(parser: Parser) -> NoReturn:
    team = None
    # MPI_Init holds Python's lock while it waits, so only the system can end the process there.
    _handle_signals(signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may lack some letters of an id
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        team = Team(launched_world())
        _end_on_signals(parser.prog, team)
        with contextlib.redirect_stdout(None if team.rank else sys.stdout):
            arguments = parser.parse_args()
        speaks = team.rank == 0 and not arguments.quiet
        logger = logging.getLogger("dtolf_mpi")
        logger.setLevel(logging.INFO if speaks else logging.ERROR)
        logger.addHandler(logging.StreamHandler())
        with Job(team) as job:
            with showing_progress(job.monitor) if speaks else contextlib.nullcontext():
                arguments.run(job, arguments)
            sys.stdout.flush()
    except InputError as error:
        # Without a team, use the launcher's rank: MPI may number every process 0.
        if (team.rank if team else launched_rank()) == 0:
            print(f"{parser.prog}: error: {as_typed(error)}", file=sys.stderr, flush=True)
        _finish(2)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _abort(team)
    except (OSError, MemoryError) as error:
        print(f"{parser.prog}: error: {str(error) or 'out of memory'}", file=sys.stderr)
        _abort(team)
    except Exception:
        traceback.print_exc()
        _abort(team)
    _finish(0)


def _handle_signals(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            signal.signal(number, handler)


def _end_on_signals(program: str, team: Team) -> None:
    """Abort on a signal, from a thread: a handler would not run during an MPI or kernel call."""
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    _handle_signals(lambda *_: None)

    def wait() -> None:
        name = signal.Signals(os.read(arrivals, 1)[0]).name
        discard_drafts()
        if launched_rank():
            time.sleep(0.5)  # if rank 0 got the signal too, only it prints the message
        with contextlib.suppress(OSError):  # the terminal may be gone
            print(f"{program}: error: interrupted by {name}", file=sys.stderr)
        _abort(team)

    threading.Thread(target=wait, daemon=True).start()


def _finish(status: int) -> NoReturn:
    _handle_signals(signal.SIG_DFL)  # MPI_Finalize may wait too
    gc.freeze()  # collecting numba's objects on the way out would add a tenth of a second
    sys.exit(status)


def _abort(team: Team | None) -> NoReturn:
    """End at once: other ranks would wait for this one for ever, and threads cannot be stopped."""
    discard_drafts()
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    if team and team.comm:
        time.sleep(0.2)  # or the launcher may drop the last message
        discard_drafts()  # a writer may have opened its draft again meanwhile
        team.comm.Abort(1)
    os._exit(1)
