"""`dtolf outliers`."""

from argparse import Namespace

from dtolf_mpi.arguments import parse_top
from dtolf_mpi.cli.commands.steps import start, write_list
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.runs.outliers import list_outliers, ranking_options


def outliers(job: Job, arguments: Namespace) -> None:
    top = None if arguments.top is None else parse_top(arguments.top)
    run = start(job, Namespace(**ranking_options(vars(arguments), lists=True)), Settings)
    total, blocks = list_outliers(run, top, arguments.explain, is_whole=False)
    write_list(run, (found.columns() for found in blocks), total)
