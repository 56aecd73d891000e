"""The steps that the commands share: starting a run, and writing its results."""

from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from dtolf_mpi.cli.table import print_table
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES
from dtolf_mpi.data.writing import write_blocks
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.geojson import PLACES, is_geojson
from dtolf_mpi.io.output import HDF5_SUFFIXES, Block, Mapper, write_table
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.runs.run import Run, S
from dtolf_mpi.spill.spill_dict import SpillDict

_MAPS = "outliers", "scores", "pairs", "match"


def start(job: Job, arguments: Namespace, kind: Callable[..., S]) -> Run[S]:
    given = vars(arguments)
    has_no_map = arguments.command not in _MAPS and is_geojson(given.get("output"))
    if has_no_map or is_geojson(given.get("groups")):
        lists = f"only the list of {', '.join(_MAPS[:-1])} or {_MAPS[-1]} can be GeoJSON"
        raise InputError(f"{lists}; write .csv, .parquet or .h5")
    sources = {name: given[name] for name in ("inputs", "against", "reference") if given.get(name)}
    return Run(job, sources, given, kind, owns_process=True)


def is_hdf5(run: Run[S]) -> bool:
    """Not collective."""
    return run.outputs["output"].suffix.lower() in HDF5_SUFFIXES


def write_every_row(run: Run[S], own_blocks: Iterator[tuple[int, Block]], width: int) -> None:
    """Each rank has a block for each of its `result_spans`."""
    job, rows = run.job, run.datasets[0]
    if run.places:
        own_blocks = ((first, _with_points(run, first, block)) for first, block in own_blocks)
    with job.monitor.phase("write"):
        counts, total = job.team.allgather(len(rows.result_spans(width))), rows.input_starts[-1]
        owners = (rank for rank, count in enumerate(counts) for _ in range(count))
        ids = (column for each in run.datasets for column in each.ids.values())
        is_fixed, path = all(column.dtype != object for column in ids), run.outputs["output"]
        write_blocks(
            job.team,
            path,
            owners,
            own_blocks,
            int(total),
            run.parameters(),
            is_fixed,
            _threads(job),
        )
    run.finish()


def write_list(
    run: Run[S], blocks: Iterable[Block], rows: int, write_more: Callable[[], None] = lambda: None
) -> None:
    """Write a list and finish the run. Every file comes before a table on stdout.

    That table's reader, such as `head`, may end the job once it has seen enough.
    """
    job, waiting = run.job, SpillDict[int, Block](run.job.budget)
    if run.places:
        blocks = (_with_places(run, block) for block in blocks)
    with job.monitor.phase("write", rows):
        if job.team.rank:
            deque(blocks, maxlen=0)  # every rank may have a part in making them
        elif "output" in run.outputs:
            write_table(run.outputs["output"], blocks, rows, run.parameters(), imap=_threads(job))
        elif run.outputs:
            waiting.update(enumerate(blocks))
        else:
            print_table(blocks)
        write_more()
    run.finish()
    print_table(block for _, block in waiting.drain())


def _threads(job: Job) -> Mapper:
    return partial(job.imap, size=BLOCK_TASK_BYTES)


def _with_points(run: Run[S], first: int, block: Block) -> Block:
    """Not collective. Add the places of this rank's rows from `first` on, for a map."""
    rows = first + np.arange(len(next(iter(block.values()))))
    return {**block, PLACES: run.places[0].take(rows)}


def _with_places(run: Run[S], block: Block) -> Block:
    """Add the places of a list's rows, or of both ends of its pairs, for a map."""
    ends = [(0, "row")] if "row" in block else [(0, "row_a"), (-1, "row_b")]
    return {
        **block,
        PLACES: np.hstack([run.places[side].fetch(block[name]) for side, name in ends]),
    }
