"""The global distance as its definition reads, and seeded tables to hold the product against it."""

import numpy as np
from numpy.testing import assert_array_equal
from running import read

from dtolf_mpi.detectors.global_distance import global_distances


def split_mix(number):
    bits = (number + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def drawn_of(rows):
    count = min(rows, 1000)
    runs = [range(run * rows // count, (run + 1) * rows // count) for run in range(count)]
    return [run[split_mix(number) % len(run)] for number, run in enumerate(runs)]


def ranked(points, targets, rank):
    distances = np.zeros((len(points), len(targets)))
    for column in range(points.shape[1]):
        distances += np.abs(points[:, None, column] - targets[:, column])
    return np.sort(distances)[:, rank]


def expected_scores(rows, reference=None):
    reference = rows if reference is None else reference
    drawn = reference[drawn_of(len(reference))].astype(float)
    first, median, third = np.percentile(drawn, [25, 50, 75], axis=0)
    spread = np.where(first == third, 1, third - first)
    points, targets = ((values - median) / spread for values in (rows.astype(float), drawn))
    points[np.abs(points) < 2.0**-460] = targets[np.abs(targets) < 2.0**-460] = 0
    return ranked(points, targets, min(max(20, len(drawn) // 20), len(drawn) // 2))


def table(random, kind, rows, columns):
    normal = random.normal(size=(rows, columns))
    is_rare = random.random((rows, columns)) < 0.08
    return [
        normal * 10.0 ** np.linspace(-6, 6, columns),
        np.exp(4 * normal).astype(np.float32),
        random.integers(3, size=(rows, columns), dtype=np.uint8),  # ties
        normal[random.integers(min(rows, 9), size=rows)],  # copies
        is_rare * 7,  # the quartiles coincide
        normal + is_rare * 10.0 ** random.choice([7, 30, 40, 120]),  # beyond float32
        is_rare * normal * 10.0 ** random.choice([-42, -145]),  # below it, or tiny
    ][kind]


def collect(found, comm=None):
    own = list(found.blocks)
    blocks = [block for each in comm.allgather(own) for block in each] if comm else own
    sizes = [len(scores) for _, scores in blocks]
    assert [first for first, _ in blocks] == np.cumsum([0, *sizes[:-1]]).tolist()
    return np.concatenate([scores for _, scores in blocks])


def check(seed, comm=None):
    """Every third case has a reference, and every second one has threads and spills."""
    random, columns = np.random.default_rng(seed), [1, 2, 3, 10, 33][seed % 5]
    sizes = random.choice([1, 2, 16, 41, 450, 1000, 1001, 1700], 1 + (seed % 3 == 0))
    inputs = [table(random, seed % 7, rows, columns) for rows in sizes]
    found = global_distances(read(inputs, comm, threads=1 + seed % 2))
    assert found.drawn.tolist() == drawn_of(len(inputs[-1]))
    assert_array_equal(collect(found, comm), expected_scores(*inputs))
