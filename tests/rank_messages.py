"""Checks of the messages, errors and reductions between ranks."""

import itertools

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_array_equal

from dtolf_mpi import InputError, closest_pairs, lof_scores
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.launcher import private_copy
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.parallel.top import merge_tops
from dtolf_mpi.search.blocks.schedule import for_block_pairs

comm = MPI.COMM_WORLD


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
