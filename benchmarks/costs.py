"""What has no peer: compiling, memory, elimination, signatures and copies. Prints Markdown."""

import tempfile

import h5py
import numpy as np
from bench import Bench, load, main, print_header, print_row
from measure import measure, peak_bytes_of, seconds_of


class Costs(Bench):
    def listed_pairs(self):
        rows = np.loadtxt(self.output, int, delimiter=",", skiprows=1, usecols=(0, 1))
        return set(map(tuple, rows))

    def first_run(self):
        """Each job after those above it, starting with nothing compiled."""
        print_header("First run", "Seconds")
        with tempfile.TemporaryDirectory() as cache:
            for job, columns, *options in [
                ("outliers", 2),
                ("outliers", 2, "-k", "7"),
                ("outliers", 3),
                ("outliers", 5),
                ("outliers", 64, "--engine", "blocks"),
                ("outliers", 2, "--metric", "manhattan"),
                ("pairs", 2),
            ]:
                path = self.made("uniform", 200_000 if columns < 5 else 5000, columns)
                seconds = seconds_of(self.ours(job, path, *options), NUMBA_CACHE_DIR=cache)
                print_row(" ".join([f"{job}, {columns} columns", *options]), f"{seconds:.1f}")

    def elimination(self):
        path, tiny = self.made("towns", 10**7), self.made("towns", 1000)
        print_header("k", "Eliminated, 8 ranks", "Sent, 8 ranks", "Peak bytes a row, 2 ranks")
        for k in (6, 20):
            stats = self.stats("outliers", path, "-k", k, ranks=8)
            large, small = (peak_bytes_of(self.ours("outliers", p, "-k", k)) for p in (path, tiny))
            shares = (f"{stats[name] / stats['rows']:.1%}" for name in ("eliminated", "sent"))
            print_row(k, *shares, f"{(large - small) / stats['rows']:.0f}")

    def lsh(self):
        """The join paper's experiment."""
        print_header(
            "Rows", "Top", "Seconds", "Recall of the Euclidean top", "Planted pairs listed"
        )
        sizes = [(rows, 20) for rows in (10_000, 50_000, 200_000)]
        sizes += [(100_000, top) for top in (10, 20, 40, 80)]
        for rows, top in sorted(sizes):
            path = self.made("planted vectors", rows, 64)
            seconds_of(self.ours("pairs", path, "--top", top))
            exact = self.listed_pairs()
            command = self.ours("pairs", path, "--top", top, "--metric", "lsh")
            seconds, listed = measure(command, self.repeats).seconds, self.listed_pairs()
            with h5py.File(path) as file:
                pair = file["pair"][:]
            planted = sum(pair[a] == pair[b] != 0 for a, b in listed)
            shares = (f"{count / top:.0%}" for count in (len(exact & listed), planted))
            print_row(f"{rows:,}", top, f"{seconds:.2f}", *shares)

    def bits(self):
        print_header("64-bit hashes", "Seconds", "MiB")
        for rows in (10**5, 10**6, 3 * 10**6, 10**7):
            path = self.made("hashes", rows, 1)
            command = self.ours("pairs", path, "--metric", "bits", "--top", 1000)
            print_row(f"{rows:,}", *measure(command, self.repeats).cells())

    def copies(self):
        print_header("A million rows", "Metric", "Identical, s", "Distinct, s")
        random = np.random.default_rng(self.seed)
        for metric, distinct in [
            ("euclidean", random.random((10**6, 2))),
            ("bits", random.integers(2**32, size=10**6)),
        ]:
            paths = self.save("identical", np.ones_like(distinct)), self.save("distinct", distinct)
            seconds = (
                measure(self.ours("pairs", path, "--metric", metric), self.repeats).seconds
                for path in paths
            )
            print_row(distinct.dtype, metric, *(f"{each:.2f}" for each in seconds))

    def block_memory(self):
        """mnist ten times over, each copy rolled by a different number of pixels."""
        if not (path := self.real("mnist")):
            return
        points = np.concatenate([np.roll(load(path), 3 * copy, axis=1) for copy in range(10)])
        print_header("Rows", "Own rows, MiB a rank", "Peak above a tiny run's, MiB a rank")
        tiny = peak_bytes_of(
            self.ours("pairs", self.save("rolled", points[:1000]), "--engine", "blocks")
        )
        for rows in (len(points) // 10, len(points)):
            peak = peak_bytes_of(
                self.ours("pairs", self.save("rolled", points[:rows]), "--top", 1000)
            )
            print_row(f"{rows:,}", points[:rows].nbytes >> 21, (peak - tiny) >> 21)


if __name__ == "__main__":
    main(Costs, ["first_run", "elimination", "lsh", "bits", "copies", "block_memory"], __doc__)
