"""Seek shapes of data that cost far more than uniform rows, or whose cost outgrows their rows.

Each shape is drawn at n and 10n rows, with settings from the seed, and timed as a warm call on two
threads. Another `--seed` is another search.
"""

import time

import numpy as np
from bench import Bench, main, print_header, print_row

import dtolf_mpi

JOBS = {
    "outliers": lambda points: dtolf_mpi.top_outliers(points, 20, 100, threads=2),
    "scores": lambda points: dtolf_mpi.lof_scores(points, 20, threads=2),
    "pairs": lambda points: dtolf_mpi.closest_pairs(points, 1000, threads=2),
    "neighbours": lambda points: dtolf_mpi.nearest_neighbours(points, 20, threads=2),
}


def turned(random, points):
    """No longer along the axes."""
    return points @ np.linalg.qr(random.normal(size=(points.shape[1],) * 2))[0]


def uniform(random, rows, columns):
    return random.random((rows, columns))


def line(random, rows, columns):
    return random.random((rows, 1)) * random.uniform(0.5, 1, columns)


def ring(random, rows, columns):
    angles, points = random.uniform(0, 2 * np.pi, rows), np.zeros((rows, columns))
    points[:, 0], points[:, 1] = np.cos(angles), np.sin(angles)
    return turned(random, points)


def helix(random, rows, columns):
    """In two columns, a spiral."""
    along = random.random((rows, 1))
    phases = 2 * np.pi * random.uniform(3, 30) * along + np.pi / 2 * np.arange(columns)
    return np.sin(phases) * along if columns == 2 else np.hstack([np.sin(phases[:, 1:]), along])


def shell(random, rows, columns):
    points = random.normal(size=(rows, columns))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def ring_and_centre(random, rows, columns):
    """A few rows are equally far from all others."""
    return shell(random, rows, columns) * (random.random((rows, 1)) > 1e-4) + random.normal(
        0, 1e-9, (rows, columns)
    )


def slab(random, rows, columns):
    widths = np.append(np.ones(columns - 1), 10 ** random.uniform(-8, -2))
    return turned(random, uniform(random, rows, columns) * widths)


def crossing_lines(random, rows, columns):
    starts, ends = random.random((2, count := random.integers(5, 200), columns))
    own = random.integers(count, size=rows)
    return starts[own] + random.random((rows, 1)) * (ends - starts)[own]


def track(random, rows, columns):
    return random.normal(size=(rows, columns)).cumsum(axis=0)


def lattice(random, rows, columns):
    side = int(np.ceil(rows ** (1 / columns)))
    return np.column_stack(np.unravel_index(random.permutation(rows), (side,) * columns)) * 1.0


def stripes(random, rows, columns):
    """One column has a few values."""
    points = uniform(random, rows, columns)
    points[:, 0] = np.rint(points[:, 0] * random.integers(2, 50))
    return points


def heavy_tails(random, rows, columns):
    return random.lognormal(0, random.uniform(2, 6), (rows, columns))


def tight_clumps(random, rows, columns):
    """Half of the rows are near copies of a few others."""
    points, count = uniform(random, rows, columns), rows // random.integers(30, 3000)
    own = random.integers(count, size=rows // 2)
    points[-len(own) :] = points[own] + random.normal(0, 1e-10, (len(own), columns))
    return points


def fractal(random, rows, columns):
    corners, points = random.random((columns + 1, columns)), np.zeros((rows, columns))
    for _ in range(24):
        points = 0.4 * points + corners[random.integers(len(corners), size=rows)]
    return points


def far_rows(random, rows, columns):
    points = uniform(random, rows, columns)
    points[: rows // 1000] *= 10 ** random.uniform(0, 12, (rows // 1000, 1))
    return points


SHAPES = (
    *(line, ring, helix, shell, ring_and_centre, slab, crossing_lines, track),
    *(lattice, stripes, heavy_tails, tight_clumps, fractal, far_rows),
)


class Shapes(Bench):
    def seconds(self, job, shape, rows, columns):
        points, times = shape(np.random.default_rng(self.seed), rows, columns), []
        while len(times) < self.repeats and sum(times) < 2:
            start = time.perf_counter()
            JOBS[job](points)
            times.append(time.perf_counter() - start)
        return min(times)

    def part(self, job):
        rows = 2_000_000 if self.full else 200_000
        print_header(
            f"Shape ({job})", "Columns", f"{rows:,} rows, s", "Times uniform", "Times a tenth"
        )
        self.seconds(job, uniform, 1000, 2)  # loads the kernels
        for columns in (2, 3):
            usual = self.seconds(job, uniform, rows, columns)
            for shape in SHAPES:
                few, many = (self.seconds(job, shape, n, columns) for n in (rows // 10, rows))
                ratios = f"{many / usual:.1f}", f"{many / few:.0f}"
                print_row(shape.__name__.replace("_", " "), columns, f"{many:.2f}", *ratios)


if __name__ == "__main__":
    main(Shapes, list(JOBS), __doc__)
