"""`dtolf dedup`."""

from argparse import Namespace

from dtolf_mpi.cli.commands.partners import write_own_tables
from dtolf_mpi.cli.commands.steps import start
from dtolf_mpi.errors import InputError
from dtolf_mpi.pairs.joining import RadiusSettings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.runs.partners import list_removed


def dedup(job: Job, arguments: Namespace) -> None:
    if arguments.carry and not arguments.output:
        raise InputError("--carry adds columns to --removed FILE; the kept rows have all of theirs")
    run = start(job, arguments, RadiusSettings)
    removed = list_removed(run)
    if "output" in run.outputs:
        return write_own_tables(run, removed)
    run.finish()
