"""Warm calls from Python, beside their peers, and what ties and explanations cost."""

import statistics
import time

import numpy as np
from bench import Bench, load, main, print_header, print_row
from curve import sorted_napf
from measure import wants_more
from sklearn import neighbors

import dtolf_mpi


class Calls(Bench):
    def seconds(self, call):
        call()
        times = []
        while wants_more(times, self.repeats) or sum(times) < 0.1:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    def compare(self, job, ours, peer, theirs):
        own, other = self.seconds(ours), self.seconds(theirs)
        print_row(job, f"{own:.3g}", peer, f"{other:.3g}", f"{other / own:.1f}")

    def beside_scikit_learn(self, job, points, call, **options):
        """`call(estimator)` is timed once the estimator has been fitted to the points."""
        kinds = dtolf_mpi.LocalOutlierFactor, neighbors.LocalOutlierFactor
        ours, theirs = (kind(**options).fit(points) for kind in kinds)
        self.compare(job, lambda: call(ours), "scikit-learn", lambda: call(theirs))

    def calls(self):
        print_header("Call", "dtolf, s", "Peer", "Peer, s", "Times faster")
        random, towns = np.random.default_rng(self.seed), load(self.made("towns", 10**7))
        ours, theirs = lambda: dtolf_mpi.nearest_neighbours(towns), lambda: sorted_napf(towns, 20)
        self.compare("`nearest_neighbours`, 10,000,000 towns", ours, "sorted napf", theirs)
        old, new = towns[:200_000].copy(), towns[200_000:400_000].copy()
        self.beside_scikit_learn("`kneighbors()`, 200,000 towns", old, lambda e: e.kneighbors())
        self.beside_scikit_learn("`kneighbors` of 200,000 more", old, lambda e: e.kneighbors(new))
        for columns in (2, 8, 64):
            rows = random.normal(size=(200_001, min(columns, 8)))
            rows = rows @ random.normal(size=(rows.shape[1], columns))
            job = f"`score_samples`, one row among 200,000 by {columns}"
            call = lambda e, row=rows[:1]: e.score_samples(row)  # noqa: E731
            self.beside_scikit_learn(job, rows[1:], call, novelty=True)
        tables = {f"200 by {n}": random.normal(size=(200, n)) for n in (2, 10, 50, 300)}
        for count, levels in [(5, 20), (3, 100), (2, 600)]:
            columns = [np.eye(levels)[random.integers(levels, size=6000)] for _ in range(count)]
            tables[f"6,000 one-hot rows, {count} columns of {levels} values"] = np.hstack(columns)
        for name, rows in (tables | {"6,000 one-hot rows, all unlike": np.eye(6000)}).items():
            self.beside_scikit_learn(f"`fit`, {name}", rows, lambda e, rows=rows: e.fit(rows))

    def under_a_cap(self):
        print_header("Input", "Options", "Seconds", "MiB a rank")
        absurd = np.random.default_rng(self.seed).random((10**6, 2))
        absurd[::100_000, 0] = absurd[50_000::100_000, 1] = 1e30
        runs = [("20 cells of 1e30 in a million rows", self.save("absurd", absurd), [])]
        if mnist := self.real("mnist"):
            path = self.save("mnist_part", load(mnist)[:20_000])
            extras = [], ["--explain"], ["--report", self.folder / "report.html"]
            runs += [("20,000 rows of mnist", path, ["--top", 1000, *more]) for more in extras]
        for name, path, options in runs:
            stats = [self.stats("outliers", path, *options, "--memory", "500M") for _ in range(4)][
                1:
            ]
            seconds = statistics.median(each["seconds"] for each in stats)
            peak = max(rank["peak_bytes"] for each in stats for rank in each["ranks"])
            print_row(name, " ".join(map(str, options[:3])), f"{seconds:.2f}", peak >> 20)


if __name__ == "__main__":
    main(Calls, ["calls", "under_a_cap"], __doc__)
