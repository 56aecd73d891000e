"""Rows with planted twins, and jobs on them that hash however few the rows are."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import oracle
from join_cases import lines
from running import collect_pairs, read

from dtolf_mpi.data.metric import Metric
from dtolf_mpi.pairs.chunks import sort_groups
from dtolf_mpi.pairs.dedup import find_removed
from dtolf_mpi.pairs.groups import GroupSettings, find_groups
from dtolf_mpi.pairs.joining import RadiusSettings
from dtolf_mpi.pairs.match import MatchSettings, find_matches
from dtolf_mpi.pairs.recall import costs
from dtolf_mpi.pairs.top_pairs import PairSettings

ROWS, COLUMNS = 1600, 64  # just enough work to be hashed


@contextmanager
def always_hashing():
    with patch.object(costs, "_EXACT_PAIR", 1e6):
        yield


def distances(a, b, metric="euclidean"):
    """Between the rows of two arrays, one by one."""
    steps = oracle.as_vectors(a, metric) - oracle.as_vectors(b, metric)
    return oracle.reported(oracle.squared_distances(np.zeros(a.shape[1]), steps), metric)


def with_twins(points, step, metric="euclidean"):
    """The rows, and then a twin of each at right angles to it. Also the radius that they lie at."""
    ways = np.random.default_rng(1).normal(size=points.shape)
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    ways -= points * (ways * points).sum(axis=1, keepdims=True) / norms**2
    ways *= step / np.linalg.norm(ways, axis=1, keepdims=True)
    twins = points + ways * (norms if metric == "cosine" else 1)
    apart = distances(points, twins, metric)
    assert apart.min() > 0.999 * apart.max()
    return np.concatenate([points, twins]), apart.max()


def mixed_rows():
    """Twins at many distances, a chain, a knot of near copies, copies and a pile, all shuffled."""
    random = np.random.default_rng(0)
    points = random.normal(size=(ROWS, COLUMNS))
    noise = random.normal(size=(ROWS, COLUMNS)) / 8
    points[:300] = points[300:600] + noise[:300] * random.uniform(0.5, 2.2, (300, 1))
    points[600:630] = points[600] + 1.5 * noise[600:630].cumsum(axis=0)
    points[630:660] = points[630] + noise[630:660]
    points[660:680], points[680:700] = points[:20], points[700]
    return random.permutation(points).astype(np.float32)


def answers(recall, seed, comm=None, threads=1):
    """The lines that each client gives for the `mixed_rows`."""
    points, found = mixed_rows(), {}
    one, two = [points], [points[::2], points[1::2]]
    options = {"recall": recall, "seed": seed, "metric": Metric(), "within": 2.0}

    def ask(name, inputs, settings, find):
        datasets = read(inputs, comm, threads)
        with always_hashing():
            found[name] = find(datasets, settings)
        assert datasets[0].job.monitor.facts["candidates"], name

    def pairs(datasets, settings):
        return lines([collect_pairs(datasets, settings).columns().values()])

    def groups(datasets, settings):
        return lines(sort_groups(find_groups(datasets, settings), ROWS)[1])

    ask("pairs", one, PairSettings(**options), pairs)
    ask("crossing", two, PairSettings(**options), pairs)
    options_of_top = options | {"within": None, "top": 100}
    ask("top", one, PairSettings(**options_of_top), pairs)
    ask("distinct", one, PairSettings(**options_of_top, distinct=True), pairs)
    ask("crossing top", two, PairSettings(**options_of_top | {"top": 250}), pairs)
    ask("groups", one, GroupSettings(**options), groups)
    for name, inputs, settings, find in [
        ("dedup", one, RadiusSettings(**options), find_removed),
        ("leaks", two, RadiusSettings(**options), find_removed),
        ("match", two, MatchSettings(**options), find_matches),
        ("one to one", two, MatchSettings(**options, one_to_one=True), find_matches),
    ]:
        ask(name, inputs, settings, lambda *given, find=find: lines(find(*given), comm))
    return found
