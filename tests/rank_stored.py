"""Stores and checkpoints that some ranks write and others read."""

import itertools
from pathlib import Path
from unittest.mock import patch

import numpy as np
from cases import make_case, make_pair_case
from mpi4py import MPI
from numpy.testing import assert_array_equal
from running import (
    collect_pairs,
    collect_scores,
    find_outliers,
    pair_settings,
    read,
    read_store,
    settings_for,
    solve,
    write_store_of,
)

from dtolf_mpi import closest_pairs, top_outliers
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.partition import to_store

comm = MPI.COMM_WORLD


def assert_same(found, expected):
    for name, values in expected.columns().items():
        assert_array_equal(found.columns()[name], values, name)


def stores_equal_flat_rows(first, stop, folder):
    """Written on two ranks, and read on all."""
    to_store._LEAST_PILE, writers = 8, comm.Split(comm.rank < 2)
    for seed in range(int(first), int(stop)):
        case, path = make_case(seed), Path(folder, f"{seed}.h5")
        if comm.rank < 2:
            write_store_of(case.points, path, writers)
        comm.Barrier()
        engine, is_euclidean = "boxes" if seed % 4 else "blocks", case.metric == "euclidean"
        settings = settings_for(case, engine)
        scores, outliers = solve(case)
        found = collect_scores(read_store(path, comm, is_euclidean, case.partitions), settings)
        assert_array_equal(np.concatenate(comm.allgather(found)), scores)
        assert_same(
            find_outliers(
                read_store(path, comm, is_euclidean, case.partitions), settings, case.top
            ),
            outliers,
        )
        pairs = collect_pairs([read_store(path, comm)], PairSettings(case.top, engine=engine))
        assert_same(pairs, closest_pairs(case.points, case.top))


def resuming_on_other_ranks_changes_nothing(first, stop, folder):
    """A run on all ranks loses a random half of its work, and fewer ranks finish it."""
    fewer, resumed = comm.Split(comm.rank > 0), 0

    def twice(name, inputs, job):
        nonlocal resumed
        checkpoint = Path(folder, name)
        checkpoint.mkdir(exist_ok=True)
        expected = job(read(inputs, comm, 1, checkpoint, partitions=2), comm)
        comm.Barrier()
        if comm.rank == 0:
            tasks = sorted(path for path in checkpoint.iterdir() if path.name.count("-") > 2)
            for path in itertools.compress(
                tasks, np.random.default_rng(0).random(len(tasks)) < 0.5
            ):
                path.write_bytes(path.read_bytes()[:-9])
        comm.Barrier()
        if comm.rank > 0:
            shares = read(inputs, fewer, 2, checkpoint, partitions=2)
            found = job(shares, fewer)
            resumed += bool(shares[0].job.monitor.counts["resumed"])
            (assert_array_equal if isinstance(found, np.ndarray) else assert_same)(found, expected)

    def both_jobs(seed):
        case, pairs, engine = make_case(seed), make_pair_case(seed), ["boxes", "blocks"][seed % 2]
        lof = settings_for(case, engine)
        joining = pair_settings(pairs.options, engine=engine)
        twice(f"top{seed}", [case.points], lambda s, _: find_outliers(*s, lof, case.top))
        twice(
            f"all{seed}",
            [case.points],
            lambda s, c: np.concatenate(c.allgather(collect_scores(*s, lof))),
        )
        twice(f"pairs{seed}", pairs.inputs, lambda s, _: collect_pairs(s, joining))

    for seed in range(int(first), int(stop)):
        both_jobs(seed)
    assert comm.rank == 0 or resumed > int(stop) - int(first)


def resume_joins(first, stop, folder):
    import join_cases  # it needs libraries that some environments lack

    seeds = range(int(first), int(stop))
    assert comm.allreduce(sum(join_cases.check_resumed(n, Path(folder), comm) for n in seeds))


def rounds_resume_on_more_ranks(folder):
    points = np.random.default_rng(0).normal(size=(1500, 12))
    given = {"k": 3, "top": 5, "rank_by": "k-distance", "engine": "blocks", "threads": 1}
    if comm.rank == 0:
        with patch("dtolf_mpi.parallel.checkpoint.Checkpoint.discard"):
            top_outliers(points, checkpoint=folder, **given)
    comm.Barrier()
    found = top_outliers(
        np.array_split(points, 3)[comm.rank], checkpoint=folder, comm=comm, **given
    )
    assert_array_equal(found.row, top_outliers(points, **given).row)
