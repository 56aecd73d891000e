"""The steps that the commands share: starting a run, and writing its results."""

from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from dtolf_mpi.cli.table import print_table
from dtolf_mpi.data.writing import write_blocks
from dtolf_mpi.io.output import HDF5_SUFFIXES, Block, write_table
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.runs.run import Run, S
from dtolf_mpi.spill.spill_dict import SpillDict


def start(job: Job, arguments: Namespace, kind: Callable[..., S]) -> Run[S]:
    given = vars(arguments)
    sources = {name: given[name] for name in ("inputs", "against", "reference") if given.get(name)}
    return Run(job, sources, given, kind, owns_process=True)


def is_hdf5(run: Run[S]) -> bool:
    """Not collective."""
    return run.outputs["output"].suffix.lower() in HDF5_SUFFIXES


def write_every_row(run: Run[S], own_blocks: Iterator[tuple[int, Block]], width: int) -> None:
    """Each rank has a block for each of its `result_spans`."""
    job, rows = run.job, run.datasets[0]
    with job.monitor.phase("write"):
        counts, total = job.team.allgather(len(rows.result_spans(width))), rows.input_starts[-1]
        owners = (rank for rank, count in enumerate(counts) for _ in range(count))
        ids = (column for each in run.datasets for column in each.ids.values())
        is_fixed, path = all(column.dtype != object for column in ids), run.outputs["output"]
        write_blocks(job.team, path, owners, own_blocks, int(total), run.parameters(), is_fixed)
    run.finish()


def write_list(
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
