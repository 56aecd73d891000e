"""`dtolf pairs`."""

import logging
from argparse import Namespace
from collections import deque

from dtolf_mpi.cli.commands.steps import start, write_list
from dtolf_mpi.io.output import write_table
from dtolf_mpi.pairs.forest import BYTES_A_ROW, Forest
from dtolf_mpi.pairs.groups import GroupSettings, find_groups
from dtolf_mpi.pairs.pieces import Pieces
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.runs.groups import list_groups
from dtolf_mpi.runs.pairs import list_pairs
from dtolf_mpi.runs.run import Run, S

_log = logging.getLogger(__name__)


def pairs(job: Job, arguments: Namespace) -> None:
    has_all = arguments.within is not None and arguments.top is None
    wants_no_pairs = arguments.groups and has_all and not arguments.output
    if wants_no_pairs and not arguments.report:
        return _only_groups(start(job, arguments, GroupSettings))
    run = start(job, arguments, PairSettings)
    forest = Forest() if arguments.groups and not job.team.rank else None
    count, blocks = list_pairs(run, is_for_all=False, forest=forest)
    if not arguments.groups:
        return write_list(run, blocks, count)
    rows = min(2 * count, sum(each.total_rows for each in run.datasets))
    job.budget.require(rows * BYTES_A_ROW, "--groups for so many pairs")
    if count == run.settings.top:
        _log.info(f"the groups join the top {count} pairs only; --within R finds them all")

    def write_groups() -> None:
        found = Pieces(job)
        if forest:
            found.add(forest.groups())
        _write_groups(run, found)

    if wants_no_pairs:
        deque(blocks, maxlen=0)
    write_list(run, blocks, count, write_groups)


def _only_groups(run: Run[GroupSettings]) -> None:
    run.load_carried()
    _write_groups(run, find_groups(run.datasets, run.settings))
    run.finish()


def _write_groups(run: Run[S], found: Pieces) -> None:
    count, blocks = list_groups(run, found, is_for_all=False)
    with run.job.monitor.phase("write", count):
        if run.job.team.rank:
            deque(blocks, maxlen=0)  # every rank has a part in making them
        else:
            write_table(run.outputs["groups"], blocks, count, run.parameters())
