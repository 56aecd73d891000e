"""`dtolf match`."""

from argparse import Namespace

from dtolf_mpi.cli.commands.partners import write_own_tables
from dtolf_mpi.cli.commands.steps import start
from dtolf_mpi.pairs.match import MatchSettings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.runs.partners import list_matches


def match(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, MatchSettings)
    write_own_tables(run, list_matches(run))
