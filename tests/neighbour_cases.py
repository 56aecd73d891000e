"""Seeded cases for neighbours under every metric, solved on any ranks and held to brute force."""

import numpy as np
import option_cases
import oracle
import oracle_options
from cases import make_case, make_pair_case
from numpy.testing import assert_allclose, assert_array_equal
from running import metric_of, read

from dtolf_mpi.search.neighbours import NeighbourSettings, find_neighbours


def first_rows(keys, distances, k, within=None, skips_own=False):
    """Each row's first k columns by (key, column), padded."""
    neighbour, distance = np.full((len(keys), k), -1), np.full((len(keys), k), np.inf)
    for row in range(len(keys)):
        order = np.argsort(keys[row], kind="stable")
        order = order[(order != row) | (not skips_own)]
        order = order[distances[row, order] <= (np.inf if within is None else within)][:k]
        neighbour[row, : len(order)], distance[row, : len(order)] = order, distances[row, order]
    return neighbour, distance


def signature_table(a, b, metric, **lsh):
    if metric == "bits":
        a, b = (np.unpackbits(np.ascontiguousarray(x).view(np.uint8), axis=1) for x in (a, b))
    elif lsh:
        a, b = oracle.signatures(a, **lsh), oracle.signatures(b, **lsh)
    counts = (a[:, None] != b).sum(axis=2)
    return counts, counts / (1 if metric == "bits" else a.shape[1])


def make(seed):
    """One input or two, the options of the metric and of lsh, and the table of their distances."""
    if seed % 3 == 0:
        old, new, options = option_cases.make(seed // 3)
        inputs = [new, old] if seed % 2 else [old]
    elif seed % 3 == 1:
        case = make_case(seed // 3)
        options, half = {"metric": case.metric}, len(case.points) // 2
        inputs = np.split(case.points, [half]) if seed % 2 else [case.points]
    else:
        _, inputs, given, _ = make_pair_case(seed // 3)
        options = {"metric": given["metric"]}
        if given["metric"] in ("hamming", "bits", "lsh"):
            lsh = {name: given[name] for name in ("hashes", "width", "seed") if name in given}
            return inputs, options, lsh, signature_table(inputs[0], inputs[-1], **options, **lsh)
    both = np.concatenate(inputs)
    return inputs, options, {}, oracle_options.table(inputs[0], inputs[-1], both, **options)


def check(seed, comm=None):
    inputs, options, lsh, (keys, distances) = make(seed)
    random, is_scaled = np.random.default_rng([seed, 11]), "scale" in options
    k, within = int(random.choice([1, 2, 5, 20, 70])), None
    if random.random() < 0.3 and not is_scaled:  # exactly some pair's distance
        within = float(np.quantile(distances, random.choice([0.01, 0.1]), method="lower"))
    expected = first_rows(keys, distances, k, within, skips_own=len(inputs) == 1)
    metric = metric_of(inputs[0].shape[1], **options)
    engines = ["boxes"] * metric.uses_vectors + ["blocks"] * (not metric.periodic)
    for engine in engines:
        threads, partitions = int(random.integers(1, 3)), int(random.choice([1, 2, 3]))
        settings = NeighbourSettings(k, metric=metric, engine=engine, within=within, **lsh)
        datasets = read(inputs, comm, threads, partitions=partitions)
        blocks = [table for _, table in find_neighbours(datasets, settings)]
        blocks = comm.allreduce(blocks) if comm else blocks
        neighbour, distance = map(np.concatenate, zip(*blocks, strict=True))
        assert_array_equal(neighbour, expected[0], f"{seed}, {engine}")
        assert_allclose(distance, expected[1], rtol=1e-8 * is_scaled, err_msg=f"{seed}, {engine}")
