"""The parts of tests that run on every rank: python on_ranks.py FUNCTION ARGUMENT..."""

import io
import itertools
import os
import pickle
import signal
import sys
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import patch

import global_cases
import neighbour_cases
import numpy as np
import option_cases
import pytest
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
    solve_pairs,
    with_shortest_lists,
    write_store_of,
)

from dtolf_mpi import Index, InputError, closest_pairs, lof_scores, nearest_neighbours, top_outliers
from dtolf_mpi.io import libraries
from dtolf_mpi.pairs.signatures import bands
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.launcher import private_copy
from dtolf_mpi.parallel.limits import resident_bytes
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.parallel.top import merge_tops
from dtolf_mpi.partition import to_store
from dtolf_mpi.search import collector
from dtolf_mpi.search.blocks.schedule import for_block_pairs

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


def resume_joins(first, stop, folder):
    import join_cases  # it needs libraries that some environments lack

    seeds = range(int(first), int(stop))
    assert comm.allreduce(sum(join_cases.check_resumed(n, Path(folder), comm) for n in seeds))


def check_sweeps(first, stop):
    with with_shortest_lists():
        for seed in range(int(first), int(stop)):
            option_cases.check(seed, comm)


def each_pair_of_blocks_meets_once():
    for blocks in range(1, 3 * comm.size + 1):
        own, met = list(Team(comm).own(blocks)), []
        for_block_pairs(
            Job(Team(comm)), own, lambda a, b, met=met: met.append(tuple(sorted([a, b])))
        )
        everyone = range(blocks)
        assert sorted(comm.allreduce(met)) == list(
            itertools.combinations_with_replacement(everyone, 2)
        )


def public_functions():
    points = np.random.default_rng(0).normal(size=(50, 2))
    own = [slice(0, 1), slice(0, 0), slice(1, None)][comm.rank]
    assert_array_equal(lof_scores(points[own].tolist(), 3, comm), lof_scores(points, 3)[own])
    assert_array_equal(top_outliers(points[own], 3, 5, comm).row, top_outliers(points, 3, 5).row)
    assert_array_equal(closest_pairs(points[own], 9, comm).row_b, closest_pairs(points, 9).row_b)
    half = comm.Split(comm.rank % 2)
    assert top_outliers(points + half.rank * 1e-3, 3, 500, half).row.max() == 50 * half.size - 1


def the_callers_messages_are_left_alone():
    points = np.random.default_rng(comm.rank).normal(size=(50, 2))
    request = comm.isend(f"from {comm.rank}", (comm.rank + 1) % comm.size)
    closest_pairs(points, 5, comm, engine="blocks")  # which passes blocks around the ring
    assert comm.recv() == f"from {(comm.rank - 1) % comm.size}"
    request.wait()
    own = comm.Dup()
    copy = private_copy(own)
    assert private_copy(own) is copy
    own.Free()
    assert copy == MPI.COMM_NULL


def errors_reach_every_rank():
    points, last = np.random.default_rng(comm.rank).normal(size=(30, 2)), comm.rank == comm.size - 1
    for odd_points, odd_k, message in [
        (np.insert(points, 4, np.nan, axis=0), 3, "on rank 2, column 0, row 4: the value is NaN"),
        (points[:, :1], 3, "on rank 2 has 1 columns, but points on rank 0 has 2"),
        ([["text"]], 3, "real numbers"),
        ("a.csv", 3, "rank 2 passed"),
        (points, 4, "rank 2 passed"),
        (np.vstack([points, [[0, 1e170]]]), 3, "overflow"),
    ]:
        with pytest.raises(InputError, match=message):
            lof_scores(odd_points if last else points, odd_k if last else 3, comm)
    with (
        pytest.raises(ZeroDivisionError if last else RuntimeError),
        Team(comm, Exception).collective_errors(),
    ):
        1 / (not last)


def long_and_many_reductions():
    job = Job(Team(comm))
    everything = np.random.default_rng(0).permutation(90_000).astype([("key", "f8")])
    for length in [20_000] + [5] * 70:  # more Ops than can be live at once
        own = np.sort(everything[: 4 * length][comm.rank :: comm.size])[:length]
        merged = merge_tops(job, own, length)
        assert_array_equal(merged, np.sort(everything[: 4 * length])[:length])


def bounded_rounds():
    class Watched(MPI.Intracomm):
        def Alltoallv(self, outbox, inbox):
            sizes.append(max(outbox[0].nbytes, inbox[0].nbytes))
            super().Alltoallv(outbox, inbox)

    sizes, job = [], Job(Team(Watched(comm)))
    job.budget.most_round_bytes = 4000
    # Most go to partition 1, and so to one rank.
    labels = [np.random.default_rng(rank).zipf(2, 3000 * rank) % 7 for rank in range(comm.size)]
    values = [np.arange(len(labels[rank])) + 2**40 * rank for rank in range(comm.size)]
    batches = zip(*(np.array_split(own[comm.rank], 200) for own in (labels, values)), strict=True)
    shuffled = RowShuffle(job, 7, [values[0]], batches)
    for number in job.team.own(7):
        expected = np.concatenate(values)[np.concatenate(labels) == number]
        assert_array_equal(np.sort(shuffled.take(number)[0]), expected)
    assert len(sizes) > 10
    assert max(sizes) <= 2 * 5000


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


def end_each_command(output, *lines):
    """For each: every rank's exit status and what it said, and whether the folder is as it was."""
    from dtolf_mpi.cli.main import main

    def files():
        return {} if comm.rank else {path: path.stat().st_mtime_ns for path in Path().iterdir()}

    endings = {}
    for line in lines:
        sys.argv[1:], before = [*line.split(), "--quiet"], files()
        with redirect_stderr(io.StringIO()) as said, pytest.raises(SystemExit) as ending:
            main()
        endings[line] = comm.allgather((ending.value.code, said.getvalue())), files() == before
    if comm.rank == 0:
        Path(output).write_bytes(pickle.dumps(endings))


def print_each_command(output, *lines):
    from opening import printed

    printouts = {line: printed(*line.split(), comm=comm) for line in lines}
    if comm.rank == 0:
        Path(output).write_bytes(pickle.dumps(printouts))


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


def kill_one_rank(phase, *arguments):
    """As it enters a phase; in the local one, after its first partition."""
    from dtolf_mpi.cli.main import main
    from dtolf_mpi.parallel.monitor import Monitor

    hook = "advance" if phase == "local" else "phase"
    original = getattr(Monitor, hook)

    def dying(monitor, *given):
        if comm.rank == 1 and phase == (monitor.current if phase == "local" else given[0]):
            os.kill(os.getpid(), signal.SIGKILL)
        return original(monitor, *given)

    setattr(Monitor, hook, dying)
    sys.argv[1:] = arguments
    main()


def rankings_in_rounds(first, count):
    import block_cases

    for seed in range(int(first), int(first) + int(count)):
        block_cases.check(seed, comm)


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


def crash_one_rank(*arguments):
    from dtolf_mpi.cli.main import main
    from dtolf_mpi.detectors.lof import pipeline

    if comm.rank == 1:
        pipeline.find_unsafe = lambda *_: 1 / 0
    sys.argv[1:] = arguments
    main()


globals()[sys.argv[1]](*sys.argv[2:])
