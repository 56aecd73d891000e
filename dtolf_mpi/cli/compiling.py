"""`dtolf compile`: fill the kernel cache, for a container image or before a cluster's first job."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dtolf_mpi.api.neighbours import nearest_neighbours
from dtolf_mpi.api.options import Options
from dtolf_mpi.api.outliers import lof_scores, top_outliers
from dtolf_mpi.api.pairs import closest_pairs, connected_groups, deduplicate, match
from dtolf_mpi.arguments import RECALL_METRICS, VECTOR_METRICS
from dtolf_mpi.arrays import Array
from dtolf_mpi.data.dataset import dataset_of
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.jit import cache_root, is_writable
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.to_store import store_rows

_ROWS = 4200  # just enough for two boxes, and so for every step at a face
_HASHED_ROWS = 20_000  # enough for hashing to pay


def fill_cache(job: Job, metrics: Sequence[str]) -> None:
    """A kernel is compiled for the types that it meets, so this runs a small job of each kind."""
    if job.team.size > 1:
        raise InputError("run this command alone, and once on each kind of processor")
    if not is_writable(cache_root()):
        raise InputError(f"cannot write to {cache_root()}; set NUMBA_CACHE_DIR to another folder")
    log = logging.getLogger(__name__)
    log.setLevel(logging.getLogger("dtolf_mpi").level)
    logging.getLogger("dtolf_mpi").setLevel(logging.ERROR)  # the small jobs have nothing to tell
    with job.monitor.phase("compile", len(metrics)):
        for metric in metrics:
            (_run_vector_jobs if metric in VECTOR_METRICS else _run_signature_jobs)(metric)
            job.monitor.advance()
    log.info(f"the kernels are in {cache_root()}")


def _run_vector_jobs(metric: str) -> None:
    is_angles, random = metric in ("haversine", "sky"), np.random.default_rng(0)
    options = Options(metric=metric, threads=2, order="lat,lon" if is_angles else None)
    narrow = random.integers(1, 90, (_ROWS, 2)) + 0.5 * random.random((_ROWS, 2))
    narrow[-1, 0] = 1 if is_angles else 1e30  # a far row is scored by kernels of its own
    for points in (narrow, narrow.astype(np.float32)):
        _run_jobs(points, options | {"engine": "boxes"})
        with tempfile.TemporaryDirectory() as folder:
            store_rows(dataset_of(Job(Team(None)), points, "points"), Path(folder))
    if metric in ("euclidean", "manhattan", "chebyshev"):
        _run_jobs(narrow[:-1], options | {"periodic": 90})
        lof_scores(narrow[:-1], **(options | {"scale": "robust"}))
    if metric == "euclidean":
        top_outliers(narrow[:-1], rank_by="global-distance", explain=True)
        top_outliers(np.column_stack([narrow, np.arange(_ROWS) % 3]), by=2)
    if metric in RECALL_METRICS:
        _run_hashing_jobs(options)
    # These take the filter of bytes, that of floats, and, since all rows tie, sweeps.
    dense = random.integers(1, 90, (600, 2 if is_angles else 40))  # more than one tile
    kinds: list[Array] = [dense, dense * random.lognormal(0, 4, (600, 1)), np.eye(250)]
    for rows in kinds[: 1 if is_angles else 3]:
        for typed in (rows * 1.0, rows.astype("f4"), np.ceil(rows).clip(0, 255).astype("u1")):
            _run_jobs(typed, options | {"engine": "blocks"})


def _run_hashing_jobs(options: Options) -> None:
    """Rows far apart are projected in float32, and tight clusters in float64."""
    random = np.random.default_rng(0)
    noise = random.normal(size=(_HASHED_ROWS, 16))
    for rows in (noise, 1e-5 * noise + noise[np.arange(_HASHED_ROWS) % 4]):
        rows[:100] = rows[-100:]
        for typed in (rows, rows.astype("f4")):
            closest_pairs(typed, 10, within=0, recall=0.5, **options)


def _run_jobs(points: Array, options: Options) -> None:
    top_outliers(points, [3, 5], explain=True, **options)
    top_outliers(points, 5, 3, rank_by="mean-distance", **options)
    lof_scores(points[-100:], 5, reference=points, **options)
    nearest_neighbours(points, 5, **options)
    _run_joins(points, options)


def _run_joins(points: Array, options: Options) -> None:
    pairs = closest_pairs(points, **options)
    within, others = pairs.distance[-1], points[::2]
    connected_groups(points, within, **options)
    deduplicate(points, within, **options)
    deduplicate(points, within, against=others, **options)
    for one_to_one in (False, True):
        match(points, others, within, one_to_one=one_to_one, **options)
    match(points[:300], points[:100], 1e300, **options)  # so wide a radius takes a query


def _run_signature_jobs(metric: str) -> None:
    words = np.random.default_rng(0).integers(2**16, size=(_ROWS, 2))
    _run_joins(words, Options(metric=metric))
    nearest_neighbours(words[:300], 5, metric=metric)
