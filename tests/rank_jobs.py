"""Whole jobs on real ranks, to compare with an oracle or with one process."""

import pickle
from pathlib import Path

import global_cases
import neighbour_cases
import numpy as np
import option_cases
import pytest
from cases import make_case, make_pair_case
from mpi4py import MPI
from numpy.testing import assert_array_equal
from running import (
    solve,
    solve_pairs,
    with_shortest_lists,
)

from dtolf_mpi import Index, InputError, closest_pairs, lof_scores, nearest_neighbours, top_outliers
from dtolf_mpi.io import libraries
from dtolf_mpi.pairs.signatures import bands
from dtolf_mpi.parallel.limits import resident_bytes
from dtolf_mpi.search import collector

comm = MPI.COMM_WORLD


def solve_cases(first, stop, output):
    answers = {}
    for seed in range(int(first), int(stop)):
        answers[seed] = solve(
            make_case(seed), comm, 1 + seed % 2, "boxes" if seed % 3 else "blocks"
        )
    if comm.rank == comm.size - 1:
        Path(output).write_bytes(pickle.dumps(answers))


def answer_with_recall(recall, seed, threads, output):
    import recall_cases

    answers = recall_cases.answers(float(recall), int(seed), comm, int(threads))
    if comm.rank == comm.size - 1:
        Path(output).write_bytes(pickle.dumps(answers))


def solve_pair_cases(first, stop, output):
    answers = {}
    for seed in range(int(first), int(stop)):
        bands.COMPARISONS_PER_SORT, collector.RUN_PAIRS = [(200, 2**20), (8, 300)][seed % 2]
        case = make_pair_case(seed)
        case = case._replace(partitions=min(case.partitions, 3))
        answers[seed] = [
            solve_pairs(case, engine, comm, 1 + seed % 2) for engine in ("boxes", "blocks")
        ]
    if comm.rank == comm.size - 1:
        Path(output).write_bytes(pickle.dumps(answers))


def check_global_distances(first, stop):
    for seed in range(int(first), int(stop)):
        global_cases.check(seed, comm)


def check_options(first, stop, output):
    answers = {seed: option_cases.check(seed, comm) for seed in range(int(first), int(stop))}
    if comm.rank == 0:
        Path(output).write_bytes(pickle.dumps(answers))


def check_neighbours(first, stop):
    for seed in range(int(first), int(stop)):
        neighbour_cases.check(seed, comm)
    old, new = np.split(np.random.default_rng(0).integers(9, size=(90, 2)), [60])
    own_old, own_new = (np.array_split(rows, comm.size)[comm.rank] for rows in (old, new))
    found, alone = Index(own_old, comm).query(own_new, 4), Index(old).query(new, 4)
    assert_array_equal(np.concatenate(comm.allgather(found.neighbour)), alone.neighbour)
    rows = comm.allgather(nearest_neighbours(own_old, 1, comm).columns()["row"])
    assert_array_equal(np.concatenate(rows), np.arange(60))


def check_joins(first, stop, folder):
    import join_cases  # it needs libraries that some environments lack

    for seed in range(int(first), int(stop)):
        join_cases.check(seed, comm)
    join_cases.check_frames(int(first), comm)
    join_cases.check_rank_without_rows(comm)
    join_cases.check_commands(Path(folder), comm)


def check_sweeps(first, stop):
    with with_shortest_lists():
        for seed in range(int(first), int(stop)):
            option_cases.check(seed, comm)


def public_functions():
    points = np.random.default_rng(0).normal(size=(50, 2))
    own = [slice(0, 1), slice(0, 0), slice(1, None)][comm.rank]
    assert_array_equal(lof_scores(points[own].tolist(), 3, comm), lof_scores(points, 3)[own])
    assert_array_equal(top_outliers(points[own], 3, 5, comm).row, top_outliers(points, 3, 5).row)
    assert_array_equal(closest_pairs(points[own], 9, comm).row_b, closest_pairs(points, 9).row_b)
    half = comm.Split(comm.rank % 2)
    assert top_outliers(points + half.rank * 1e-3, 3, 500, half).row.max() == 50 * half.size - 1


def frames_and_paths(folder):
    """Each rank passes a piece of one frame, or all pass its path."""
    import pandas as pd

    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["lat", "lon"])
    frame = frame.assign(name=[f"n{row}" for row in frame.index]).set_axis(frame.index[::-1] * 2)
    frame.iloc[[0, 29, 30], 0] = np.nan
    own, options = [slice(0, 30), slice(0, 0), slice(30, None)][comm.rank], {"missing": "drop"}
    piece = frame[own][["name", "lon", "lat"][:: 1 if comm.rank else -1]]
    for job in (top_outliers, closest_pairs):
        found, alone = (
            job(f, comm=c, id="name", **options) for f, c in [(piece, comm), (frame, None)]
        )
        pd.testing.assert_frame_equal(found.to_pandas(), alone.to_pandas())
    expected = lof_scores(frame, **options)
    assert_array_equal(lof_scores(piece, comm=comm, **options), expected[own])
    if comm.rank == 0:
        frame.to_parquet(Path(folder, "a.parquet"))
    comm.Barrier()
    scores = lof_scores(Path(folder, "a.parquet"), comm=comm, **options)
    assert_array_equal(np.concatenate(comm.allgather(scores)), expected)


def rankings_in_rounds(first, count):
    import block_cases

    for seed in range(int(first), int(first) + int(count)):
        block_cases.check(seed, comm)


def rankings(first, count):
    import ranking_cases

    for seed in range(int(first), int(first) + int(count)):
        assert_array_equal(ranking_cases.check(seed, comm), ranking_cases.check(seed))
    points = np.arange(40.0).reshape(20, 2) // [1, 99]
    points[7, 0] = np.inf if comm.rank == comm.size - 1 else 0
    with pytest.raises(InputError, match=f"on rank {comm.size - 1}, column 0, row 7: the value is"):
        lof_scores(points, comm=comm, by=1)


def clean_all(inputs, outputs):
    import cleaning_cases  # it needs libraries that some environments lack

    cleaning_cases.clean_all(Path(inputs), Path(outputs), comm)


def search_with_a_library_on_one_rank():
    """As where a script imports pyarrow on rank 0 alone. The cap decides the size of a bucket."""
    if comm.rank == 0:
        libraries._GROWTH["numpy"] = 64 * 2**20
    half = np.random.default_rng(0).random((40_000, 64), np.float32)
    cap = max(comm.allgather(resident_bytes())) + 400 * 2**20
    pairs = closest_pairs(half, within=0, recall=0.9, comm=comm, memory=cap, threads=1)
    assert_array_equal(pairs.row_a, np.arange(len(half)))
    assert_array_equal(pairs.row_b, len(half) + pairs.row_a)


def carry_all(folder):
    import carry_cases

    carry_cases.carry_all(Path(folder), comm)
