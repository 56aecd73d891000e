"""`dtolf outliers`."""

from argparse import Namespace

from dtolf_mpi.arguments import parse_top
from dtolf_mpi.cli.commands.steps import start, write_list
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.runs.outliers import list_outliers


def outliers(job: Job, arguments: Namespace) -> None:
    top = parse_top(arguments.top or 100)
    run = start(job, arguments, Settings)
    found = list_outliers(run, top, arguments.explain)
    write_list(run, [found.columns()], len(found))
