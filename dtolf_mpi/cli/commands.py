"""What each command of `dtolf` does. Every function is collective."""

import logging
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from dtolf_mpi.arguments import parse_top
from dtolf_mpi.cli.table import print_table
from dtolf_mpi.data.writing import write_blocks
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.io.output import HDF5_SUFFIXES, Block, write_table
from dtolf_mpi.pairs.groups import BYTES_A_ROW, Groups
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.to_store import store_rows
from dtolf_mpi.results import as_lines, beside, score_columns
from dtolf_mpi.runs import Run, S
from dtolf_mpi.search.neighbours import NeighbourSettings
from dtolf_mpi.search.settings import SearchSettings
from dtolf_mpi.spill.spill_dict import SpillDict
from dtolf_mpi.store.writing import write_store

_log = logging.getLogger(__name__)


def outliers(job: Job, arguments: Namespace) -> None:
    top = parse_top(arguments.top)
    run = start(job, arguments, Settings)
    found = run.outliers(top, arguments.explain)
    _write(run, [found.columns()], len(found))


def scores(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, Settings)
    found, rows, each_k = run.scores(), run.datasets[0], run.settings.each_k

    def own_blocks() -> Iterator[tuple[int, Block]]:
        for numbers, (lof,) in found:
            table = {} if _is_hdf5(run) else {"row": numbers}
            table |= score_columns(dict(zip(each_k, lof.T.copy(), strict=True)))
            ids = {name: column.take(numbers) for name, column in rows.ids.items()}
            yield int(numbers[0]), beside(table, ids)

    _write_every_row(run, own_blocks(), len(each_k))


def neighbours(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, NeighbourSettings)
    blocks = (
        (int(rows[0]), table if _is_hdf5(run) else as_lines(rows, table))
        for rows, table in run.neighbours()
    )
    _write_every_row(run, blocks, run.settings.k)


def pairs(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, PairSettings)
    count, blocks = run.pairs(is_for_all=False)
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

    _write(run, tables(), count, write_groups)


def partition(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, SearchSettings)
    write_store(job.team, arguments.output, partial(store_rows, run.datasets[0].in_row_order()))
    run.finish()


def start(job: Job, arguments: Namespace, kind: Callable[..., S]) -> Run[S]:
    given = vars(arguments)
    sources = {name: given[name] for name in ("inputs", "against", "reference") if given.get(name)}
    return Run(job, sources, given, kind, owns_process=True)


def _is_hdf5(run: Run[S]) -> bool:
    """Not collective."""
    return run.outputs["output"].suffix.lower() in HDF5_SUFFIXES


def _write_every_row(run: Run[S], own_blocks: Iterator[tuple[int, Block]], width: int) -> None:
    """Each rank has a block for each of its `result_spans`."""
    job, rows = run.job, run.datasets[0]
    with job.monitor.phase("write"):
        counts, total = job.team.allgather(len(rows.result_spans(width))), rows.input_starts[-1]
        owners = (rank for rank, count in enumerate(counts) for _ in range(count))
        ids = (column for each in run.datasets for column in each.ids.values())
        is_fixed, path = all(column.dtype != object for column in ids), run.outputs["output"]
        write_blocks(job.team, path, owners, own_blocks, int(total), run.parameters(), is_fixed)
    run.finish()


def _write(
    run: Run[S], blocks: Iterable[Block], rows: int, write_more: Callable[[], None] = lambda: None
) -> None:
    """Write a list and finish the run. Every file comes before a table on stdout.

    That table's reader, such as `head`, may end the job once it has seen enough.
    """
    job, waiting = run.job, SpillDict[int, Block](run.job.budget)
    with job.monitor.phase("write", rows):
        if job.team.rank:
            deque(blocks, maxlen=0)  # every rank may have a part in making them
        elif "output" in run.outputs:
            write_table(run.outputs["output"], blocks, rows, run.parameters())
        elif run.outputs:
            waiting.update(enumerate(blocks))
        else:
            print_table(blocks)
        write_more()
    run.finish()
    print_table(block for _, block in waiting.drain())
