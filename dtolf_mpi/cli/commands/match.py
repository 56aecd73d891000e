"""`dtolf match`."""

from argparse import Namespace

from dtolf_mpi.cli.commands.partners import write_own_tables
from dtolf_mpi.cli.commands.steps import start, write_every_row
from dtolf_mpi.pairs.match import MatchSettings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.runs.partners import list_matches


def match(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, MatchSettings)
    found = list_matches(run)
    if "output" not in run.outputs:
        return write_own_tables(run, found)
    blocks = (block for _, block in found.tables.drain() if len(block["row_a"]))
    write_every_row(run, ((int(block["row_a"][0]), block) for block in blocks), found.width)
