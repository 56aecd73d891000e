"""Groups, matches and duplicates by their definitions, and checks of the product against those.

The references start from the oracle's sorted list of all close pairs of rows.
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import oracle
from cases import make_pair_case
from numpy.testing import assert_array_equal
from running import read
from scipy.sparse import coo_array, csgraph

from dtolf_mpi.data.metric import Metric
from dtolf_mpi.pairs.chunks import sort_groups
from dtolf_mpi.pairs.dedup import find_removed
from dtolf_mpi.pairs.groups import GroupSettings, find_groups
from dtolf_mpi.pairs.joining import RadiusSettings
from dtolf_mpi.pairs.match import MatchSettings, find_matches


def close_pairs(inputs, **options):
    pairs = oracle.pairs(inputs, **options)
    return list(
        zip(*(pairs[name].tolist() for name in ("row_a", "row_b", "distance")), strict=True)
    )


def groups(pairs, sizes):
    """(group, row, size) for each paired row. A second input's rows follow those of the first."""
    a, b = (np.array([pair[side] for pair in pairs], int) for side in (0, 1))
    b, total = b + sum(sizes[:-1]), sum(sizes)
    parts = csgraph.connected_components(coo_array((a * 0 + 1, (a, b)), (total, total)), False)[1]
    firsts, counts = np.unique(parts, return_index=True)[1], np.bincount(parts)
    return sorted((firsts[parts[row]], row, counts[parts[row]]) for row in {*a, *b})


def matches(pairs, one_to_one=False):
    found, used = {}, set()
    for a, b, distance in pairs:
        if a not in found and not (one_to_one and b in used):
            found[a] = a, b, distance
            used.add(b)
    return sorted(found.values())


def removed(pairs, is_crossing=False):
    """(row, kept row, distance) for each removed row."""
    found = {}
    for kept, row, distance in sorted((b, a, d) if is_crossing else (a, b, d) for a, b, d in pairs):
        if row not in found and (is_crossing or kept not in found):
            found[row] = row, kept, distance
    return sorted(found.values())


def lines(blocks, comm=None):
    own = [
        line for block in blocks for line in zip(*(each.tolist() for each in block), strict=True)
    ]
    return comm.allreduce(own) if comm else own


def make_case(seed):
    """Rows with ties and copies, and a radius that is exactly the distance of some pair."""
    random, case = np.random.default_rng([seed, 2]), make_pair_case(seed)
    points = np.concatenate(case.inputs)[:200]
    if seed % 3 == 0:  # two piles, of which most rows are never sent
        points[random.random(len(points)) < 0.3] = points[-1]
        points[random.random(len(points)) < 0.2] = points[len(points) // 2]
    options = {name: own for name, own in case.options.items() if name not in ("top", "distinct")}
    distances = np.unique(oracle.pairs([points], **options | {"within": None})["distance"])
    place = int(len(distances) * random.choice([0, 0.003, 0.02, 0.1, 0.6]))
    return points, options | {"within": distances[place]}, min(case.partitions, 4)


@contextmanager
def in_small_parts(seed):
    """So that small inputs have many chunks, batches and pieces, and take each way."""
    rows = [(2, 16), (8, 60), (30, 30), (2**10, 2**13)][seed // 2 % 4]
    with (
        patch.multiple("dtolf_mpi.pairs.dedup", _TREE_ROWS=rows, _BLOCK_ROWS=(16, max(rows))),
        patch("dtolf_mpi.pairs.dedup._DENSE", seed % 3),
        patch("dtolf_mpi.pairs.thinning._HEAD", 7),
        patch("dtolf_mpi.pairs.chunks.PIECE_ROWS", 2 * rows[1]),
        patch("dtolf_mpi.pairs.partners.PIECE_ROWS", 4 * rows[1]),
        patch("dtolf_mpi.pairs.forest._LEAST_BATCH", 50),
        patch("dtolf_mpi.pairs.match._FEW_PARTNERS", [-1, 999, 999][seed % 3]),
        patch("dtolf_mpi.search.collector.RUN_PAIRS", 300),
    ):
        yield


def questions(seed):
    """Each job of a case: its name, its inputs, the function that answers it, and the answer."""
    points, options, _ = make_case(seed)
    given = options | {"metric": Metric(options["metric"])}
    given["engine"] = ["boxes", "blocks"][seed // 7 % 2]
    distinct, halves = seed % 5 == 0, np.split(points, [len(points) * (1 + seed % 2) // 3])

    def grouped(datasets, _):
        found = find_groups(datasets, GroupSettings(**given, distinct=distinct))
        count, blocks = sort_groups(found, len(points))
        assert count == len(table := lines(blocks))
        return table

    def thinned(datasets, comm):
        return lines(find_removed(datasets, RadiusSettings(**given)), comm)

    def matched(one_to_one):
        settings = MatchSettings(**given, one_to_one=one_to_one)
        return lambda datasets, comm: lines(find_matches(datasets, settings), comm)

    for inputs in ([points], halves):
        pairs, sizes = close_pairs(inputs, **options), list(map(len, inputs))
        linked = close_pairs(inputs, **options, distinct=True) if distinct else pairs
        yield f"groups{len(inputs)}", inputs, grouped, groups(linked, sizes)
        yield f"dedup{len(inputs)}", inputs, thinned, removed(pairs, len(inputs) == 2)
    yield "match", halves, matched(False), matches(pairs)
    yield "one-to-one", halves, matched(True), matches(pairs, one_to_one=True)


def check(seed, comm=None):
    partitions = make_case(seed)[2]
    with in_small_parts(seed):
        for name, inputs, answer, expected in questions(seed):
            found = answer(read(inputs, comm, 1 + seed % 2, partitions=partitions), comm)
            assert_array_equal(found, expected, f"{name}, seed {seed}")


def check_resumed(seed, folder, comm):
    """All ranks do each job and lose half of its tasks, and fewer finish it. Counts the rest."""
    fewer, resumed = comm.Split(comm.rank > 0), 0
    with in_small_parts(seed):
        for name, inputs, answer, expected in questions(seed):
            (checkpoint := folder / f"{name}-{seed}").mkdir(exist_ok=True)
            answer(read(inputs, comm, 1, checkpoint, partitions=2), comm)
            comm.Barrier()
            tasks = sorted(path for path in checkpoint.iterdir() if path.name.count("-") > 1)
            comm.Barrier()
            for path in tasks[seed % 2 :: 2] if comm.rank == 0 else ():
                path.unlink()
            comm.Barrier()
            if comm.rank > 0:
                datasets = read(inputs, fewer, 2, checkpoint, partitions=2)
                assert_array_equal(answer(datasets, fewer), expected, f"{name}, seed {seed}")
                resumed += datasets[0].job.monitor.counts["resumed"]
    return resumed
