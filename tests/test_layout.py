import numpy as np
from running import load_array

from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition import cuts
from dtolf_mpi.partition.cuts import cut_boxes


def cut(points, partitions):
    job = Job(Team(None))
    layout, _ = cut_boxes([load_array(job, points)], partitions)
    boxes = map(layout.box, range(partitions))
    sizes = [((low <= points) & (points < high)).all(axis=1).sum() for low, high in boxes]
    assert sum(sizes) == len(points)
    return set(layout.cuts.column[np.isfinite(layout.cuts.value)]), max(sizes) / np.mean(sizes)


def test_only_independent_columns_are_cut():
    x, y, noise = np.random.default_rng(0).random((3, 50_000))
    points = np.column_stack([3 * x, 2 * x + 0.1 * noise, 2.5 * y, x + y])
    points[0] = 1e12  # by itself, this row makes every correlation 1
    columns, imbalance = cut(points, 16)
    assert columns == {0, 2}
    assert imbalance < 1.2


def test_a_wide_column_of_few_values_does_not_spoil_the_balance():
    random = np.random.default_rng(0)
    points = np.column_stack([100.0 * (random.random(50_000) < 0.2), random.random(50_000)])
    assert cut(points, 7)[1] < 1.2


def test_regions_with_samples_of_their_own_give_even_boxes(monkeypatch):
    monkeypatch.setattr(cuts, "_SAMPLE_VALUES", 2**12)  # alone, 10 rows a box: twofold errors
    assert cut(np.random.default_rng(0).normal(size=(100_000, 2)), 200)[1] < 1.5
