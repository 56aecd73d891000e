"""Writing cleaned data without a search, in this process or on ranks."""

from pathlib import Path

import numpy as np
from running import own_part

from dtolf_mpi.data.cleaning import check_cleaned, write_cleaned
from dtolf_mpi.data.columns import Purpose
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.data.options import ReadOptions
from dtolf_mpi.data.selection import load_all, select
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team

SUFFIXES = ".csv", ".parquet", ".h5", ".npy", ".fits"
REMOVED = [299, 0, 70, 69, 71, 150, 8, 7]
KEPT = np.setdiff1d(np.arange(300), REMOVED)


def clean(source, path, removed=REMOVED, comm=None, before_writing=None, **options):
    """On ranks, nothing may wait in memory, and each rank names some of the removed rows."""
    job, reading = Job(Team(comm)), ReadOptions(**options)
    if job.team.comm:
        job.budget.room, job.budget.most_round_bytes = 0, 20_000
    (selection,) = select(job, {"points": source}, reading, Purpose())
    check_cleaned(selection.source, Path(path))
    (rows,) = load_all(job, [selection], reading, Metric())
    if before_writing:
        before_writing()
    own = np.array(removed, np.int64)[job.team.rank :: job.team.size]
    count = write_cleaned(selection.source, rows, np.array_split(own, 2), Path(path))
    assert count == rows.input_starts[-1] - len(removed)
    return path


def clean_all(inputs, outputs, comm=None):
    """Clean each file, and a table of which each rank has a part, into several formats."""
    import pyarrow.parquet as pq

    table = pq.read_table(inputs / "a.parquet")
    own = table.take(own_part(np.arange(len(table)), comm))
    sources = {path.name: path for path in inputs.iterdir() if path.suffix != ".blocks"}
    for name, source in sorted((sources | {"memory": own}).items()):
        for suffix in (".csv", ".parquet", ".h5", ".npy"):
            clean(source, outputs / f"{name}{suffix}", comm=comm)
