"""Groups and matches beside their peers, and dedup. The quick form has a tenth of the rows."""

import sys
from pathlib import Path

import h5py
import numpy as np
from bench import TWO_RANKS, Bench, main, print_header, print_row
from measure import measure, measure_contender

PEERS = Path(__file__).with_name("join_peers.py")
COSTS = "dtolf, s", "MiB", "Peer", "Peer, s", "MiB", "Times faster", "Same result"


def in_haloes(random, rows):
    """A unit box with half of its rows in clumps of up to some thousands, as in a simulation."""
    points = random.random((rows, 3))
    sizes = np.minimum(20 * (1 + random.pareto(1, rows // 40)), 5000).astype(int)
    haloes = np.repeat(np.arange(len(sizes)), sizes)[: rows // 2]
    spreads = 0.12 * np.cbrt(sizes[haloes, None] / rows)
    points[: len(haloes)] = points[-1 - haloes] + spreads * random.normal(size=(len(haloes), 3))
    return random.permutation(points % 1)


def on_sky(random, rows):
    north = np.degrees(np.arcsin(random.uniform(-1, 1, rows)))
    return np.column_stack([random.uniform(0, 360, rows), north])


def columns_of(path):
    with h5py.File(path) as file:
        return {name: values[:] for name, values in file.items()}


def are_same_groups(ours, theirs):
    """The peer numbers every row's group. We list the paired rows, under their first."""
    _, firsts, sizes = np.unique(theirs["group"], return_index=True, return_counts=True)
    own = theirs["group"][ours["row"]]
    return len(own) == sizes[sizes > 1].sum() and np.array_equal(firsts[own], ours["group"])


def are_same_matches(ours, theirs):
    return np.array_equal(ours["row_b"], theirs["row_b"])


class Joins(Bench):
    def size(self, count):
        return count if self.full else count // 10

    def timed(self, *words):
        return measure([*TWO_RANKS, "dtolf", *words, "--quiet"], self.repeats)

    def compare(self, title, ours, peer, radius, inputs, are_same):
        outputs = self.folder / "result.h5", self.folder / "peer.h5"
        command = [sys.executable, PEERS, peer, radius, outputs[1], *inputs]
        theirs = measure_contender(command, self.repeats, 2)
        ratio, same = f"{theirs.seconds / ours.seconds:.1f}", are_same(*map(columns_of, outputs))
        print_row(title, *ours.cells(), peer.replace("_", " "), *theirs.cells(), ratio, same)

    def groups(self):
        """The link is a fifth of the mean spacing, as cosmologists have it."""
        print_header("`pairs --groups`", *COSTS)
        rows, random = self.size(10**7), np.random.default_rng(self.seed)
        radius, output = 0.2 / rows ** (1 / 3), self.folder / "result.h5"
        uniform = self.save("unit_box", random.random((rows, 3)))
        haloes = self.save("haloes", in_haloes(random, rows))
        for name, path, box in [
            ("uniform", uniform, []),
            ("haloes", haloes, []),
            ("haloes, periodic", haloes, ["--periodic", 1]),
        ]:
            ours = self.timed("pairs", path, "--within", radius, "--groups", output, *box)
            peer = "periodic_scipy" if box else "scipy"
            self.compare(f"{name}, {rows:,} by 3", ours, peer, radius, [path], are_same_groups)

    def match(self):
        print_header("`match --within 1arcsec`", *COSTS)
        rows, random = self.size(5 * 10**6), np.random.default_rng(self.seed)
        first, second = on_sky(random, rows), on_sky(random, rows)
        second[::2] = first[::2] + random.normal(0, 0.2 / 3600, (rows // 2, 2))
        second = random.permutation(second.clip([0, -90], [360, 90]))
        inputs = self.save("first_sky", first), self.save("second_sky", second)
        options = "--order", "ra,dec", "--within", "1arcsec", "-o", self.folder / "result.h5"
        ours = self.timed("match", inputs[0], "--against", inputs[1], *options, "--carry", "none")
        for peer in ("astropy", "sorted_pykdtree"):
            title = f"two skies of {rows:,}, half matching"
            self.compare(title, ours, peer, 1, inputs, are_same_matches)

    def dedup(self):
        print_header("`dedup`", "Rows kept", "Seconds", "MiB")
        rows, random = self.size(10**6), np.random.default_rng(self.seed)
        distinct, output = random.random((rows, 3)), self.folder / "result.h5"
        hashes = random.integers(2**64, size=rows, dtype=np.uint64)
        bits = ["--metric", "bits", "--within", 3]
        for name, points, options in [
            ("distinct points", distinct, ["--within", 1e-5]),
            ("copies of a point", distinct * 0 + 1, ["--within", 1e-5]),
            ("near copies of a point", 1 + distinct * 1e-6, ["--within", 1e-5]),
            ("points in one chain", np.arange(rows)[:, None] * [6e-6, 0, 0], ["--within", 1e-5]),
            ("distinct hashes", hashes, bits),
            ("copies of a hash", hashes * 0 + hashes[0], bits),
        ]:
            ours = self.timed("dedup", self.save("repeats", points), *options, "-o", output)
            print_row(f"{rows:,} {name}", f"{len(columns_of(output)['points']):,}", *ours.cells())


if __name__ == "__main__":
    main(Joins, ["groups", "match", "dedup"], __doc__)
