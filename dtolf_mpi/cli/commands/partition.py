"""`dtolf partition`."""

from argparse import Namespace
from functools import partial

from dtolf_mpi.cli.commands.steps import start
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.to_store import store_rows
from dtolf_mpi.search.settings import SearchSettings
from dtolf_mpi.store.writing import write_store


def partition(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, SearchSettings)
    write_store(job.team, arguments.output, partial(store_rows, run.datasets[0].in_row_order()))
    run.finish()
