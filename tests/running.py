"""Running the product: in this process with chosen partitions, or as real commands and ranks."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np

from dtolf_mpi import Pairs
from dtolf_mpi.data import loader
from dtolf_mpi.data.columns import Purpose
from dtolf_mpi.data.metric import Metric, MetricOptions
from dtolf_mpi.data.missing import MissingRule
from dtolf_mpi.data.options import ReadOptions
from dtolf_mpi.data.selection import load_all, select
from dtolf_mpi.detectors.by_group import score_rows
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.io.names import plain_names
from dtolf_mpi.pairs.top_pairs import PairSettings, find_pairs
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.to_store import store_rows
from dtolf_mpi.runs.outliers import OutlierList
from dtolf_mpi.store.writing import write_store

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
ON_RANKS = Path(__file__).with_name("on_ranks.py")


def own_part(points, comm):
    """Ranks start with uneven shares, one of them empty."""
    if not comm or comm.size == 1:
        return points
    edges = np.round(np.linspace(0, 1, comm.size) ** 2 * len(points)).astype(int)
    return np.split(points, edges[:-1])[comm.rank]


def load_array(job, points):
    """Each rank's own array. Only NaN counts as missing in it."""
    (selection,) = select(job, {"points": points}, ReadOptions(), Purpose())
    return loader.load(job, *selection, MissingRule())


def read(inputs, comm, threads, checkpoint=None, partitions=None):
    """With two threads, nothing may wait in memory and little is sent at a time."""
    job = Job(Team(comm))
    job.threads, job.checkpoint.folder, job.partitions_per_rank = threads, checkpoint, partitions
    if threads == 2:
        job.budget.room, job.budget.most_round_bytes = 0, 20_000
    return [load_array(job, own_part(points, comm)) for points in inputs]


def metric_of(columns, **options):
    return MetricOptions(**options).settle([plain_names(columns)], set())


def find_outliers(rows, settings, top, explain=False):
    (found,) = OutlierList([rows], settings, top, explain)
    return found


@contextmanager
def with_shortest_lists():
    """Any tie at the k-th neighbour then makes a point crowded, and sweeps go in small batches."""
    demand = Settings.demand.fget
    with (
        patch.object(Settings, "demand", property(lambda s: demand(s)._replace(longest=s.k + 1))),
        patch("dtolf_mpi.detectors.lof.crowded._MOST_BATCH_BYTES", 40_000),
    ):
        yield


def collect_scores(rows, settings, reference=None):
    blocks = [
        block.max(axis=1)
        for _, (block,) in score_rows([rows, reference] if reference else [rows], settings)
    ]
    return np.concatenate([np.empty(0), *blocks])


def collect_pairs(datasets, settings):
    blocks = list(find_pairs(datasets, settings)[1])
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    width = datasets[0].job.monitor.facts.get("width")
    return Pairs(**columns, width=width, crossing=len(datasets) == 2)


def pair_settings(options, **how):
    return PairSettings(**options | {"metric": Metric(options.get("metric", "euclidean"))}, **how)


def settings_for(case, engine):
    return Settings(case.k, case.duplicates, metric=Metric(case.metric), engine=engine)


def solve(case, comm=None, threads=1, engine="boxes"):
    """A case's scores and top list."""
    settings = settings_for(case, engine)
    scores = collect_scores(
        *read([case.points], comm, threads, partitions=case.partitions), settings
    )
    outliers = find_outliers(
        *read([case.points], comm, threads, partitions=case.partitions), settings, case.top
    )
    return np.concatenate(comm.allgather(scores)) if comm else scores, outliers


def solve_pairs(case, engine, comm=None, threads=1):
    settings = pair_settings(case.options, engine=engine)
    return collect_pairs(read(case.inputs, comm, threads, partitions=case.partitions), settings)


def write_store_of(points, path, comm=None):
    (rows,) = read([points], comm, threads=2)
    write_store(rows.job.team, path, partial(store_rows, rows))
    return path


def read_store(path, comm=None, keeps_boxes=True, partitions=None):
    job, options = Job(Team(comm)), ReadOptions()
    job.partitions_per_rank = partitions
    (rows,) = load_all(job, select(job, {"points": path}, options, Purpose()), options, Metric())
    return rows if keeps_boxes else rows.in_row_order()


def run(*command, ranks=None, status=0, env=None, cwd=None, timeout=200):
    environment = os.environ | {"PATH": PATH, "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"} | (env or {})
    launcher = [shutil.which("mpiexec", path=PATH), "-n", ranks] if ranks else []
    words = list(map(str, [*launcher, *command]))
    done = subprocess.run(
        words, env=environment, cwd=cwd, capture_output=True, text=True, timeout=timeout
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def on_ranks(ranks, function, *arguments, **options):
    """Call a function of the rank_*.py files on real ranks."""
    return run(
        sys.executable, "-m", "mpi4py", ON_RANKS, function, *arguments, ranks=ranks, **options
    )


def save(path, points=None, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in (
            datasets if points is None else {"points": points, **datasets}
        ).items():
            file[name] = values
    return path


def load(path, name="points"):
    with h5py.File(path) as file:
        return file[name][:]
