"""`dtolf neighbours`."""

from argparse import Namespace

from dtolf_mpi.cli.commands.steps import is_hdf5, start, write_every_row
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.results.neighbours import as_lines
from dtolf_mpi.runs.neighbours import list_neighbours
from dtolf_mpi.search.neighbours import NeighbourSettings


def neighbours(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, NeighbourSettings)
    blocks = (
        (int(rows[0]), table if is_hdf5(run) else as_lines(rows, table))
        for rows, table in list_neighbours(run)
    )
    write_every_row(run, blocks, run.settings.k)
