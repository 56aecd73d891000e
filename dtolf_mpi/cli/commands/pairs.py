"""`dtolf pairs`."""

import logging
from argparse import Namespace
from collections.abc import Iterator

from dtolf_mpi.cli.commands.steps import start, write_list
from dtolf_mpi.io.output import Block, write_table
from dtolf_mpi.pairs.groups import BYTES_A_ROW, Groups
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.runs.pairs import list_pairs

_log = logging.getLogger(__name__)


def pairs(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, PairSettings)
    count, blocks = list_pairs(run, is_for_all=False)
    rows, groups = [int(each.input_starts[-1]) for each in run.datasets], None
    if arguments.groups:
        job.budget.require(min(2 * count, sum(rows)) * BYTES_A_ROW, "--groups for so many pairs")
        groups = None if job.team.rank else Groups(first_b=sum(rows[:-1]))

    def tables() -> Iterator[Block]:
        for table in blocks:
            if groups:
                groups.add(table["row_a"], table["row_b"])
            yield table
            job.monitor.advance(len(table["row_a"]))

    def write_groups() -> None:
        if groups:
            if count == run.settings.top:
                _log.info(f"the groups join the top {count} pairs only; --within R finds them all")
            table = groups.table()
            write_table(arguments.groups, [table], len(table["row"]), run.parameters())

    write_list(run, tables(), count, write_groups)
