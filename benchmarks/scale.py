"""Inputs beyond memory, and many ranks. A billion rows need 60 GB of disk in all."""

import hashlib
import time

import h5py
import numpy as np
from bench import Bench, main, print_header, print_row
from confirm import scores_of


class Scale(Bench):
    def towns(self, rows):
        return self.made("planted towns", rows)

    def run(self, job, path, *options, ranks=2, output="result.csv"):
        """The job's stats, with a digest of its output."""
        options += "--scratch", self.folder, "-o", self.folder / output
        stats = self.stats(job, path, *options, ranks=ranks)
        with (self.folder / output).open("rb") as file:
            return stats | {"digest": hashlib.file_digest(file, "sha256").digest()}

    def billion(self):
        print_header(
            "Rows", "Seconds", "ns a row", "MiB, both ranks", "Spilled, GB", "Eliminated",
            "Planted listed", "Largest difference from a check",
        )  # fmt: skip
        self.run("outliers", self.towns(10**7), "--top", 1000)
        for rows in (10**7, 10**8, 10**9):
            path = self.towns(rows)
            time.sleep(rows / 10**8)  # for the disk to finish with the input
            stats = self.run("outliers", path, "--top", 1000, "--memory", "2000M")
            top = np.genfromtxt(self.output, delimiter=",", names=True)
            listed = top["row"].astype(int)
            with h5py.File(path) as file:
                planted = sum(int(file["labels"][row]) for row in listed)
            checked = scores_of(path, listed, 20, top["k_distance"])
            print_row(
                f"{rows:,}",
                f"{stats['seconds']:.1f}",
                f"{1e9 * stats['seconds'] / rows:.0f}",
                f"{sum(rank['peak_bytes'] for rank in stats['ranks']) >> 20:,}",
                f"{stats['spilled_bytes'] / 1e9:.1f}",
                f"{stats['eliminated'] / rows:.1%}",
                f"{planted} of 100",
                f"{np.abs(checked / top['lof'] - 1).max():.0e}",
            )

    def capped(self):
        print_header("Job", "Input", "Free, s", "MiB a rank", "500M, s", "MiB a rank", "Same bytes")
        towns, cube = self.towns(10**8), self.made("uniform", 5 * 10**6, 5)
        for job, path, output in [
            ("outliers", towns, "result.csv"),
            ("scores", towns, "result.h5"),
            ("pairs", towns, "result.csv"),
            ("outliers", cube, "result.csv"),
        ]:
            runs = [self.run(job, path, *cap, output=output) for cap in ([], ["--memory", "500M"])]
            cells = (cell for stats in runs for cell in (f"{stats['seconds']:.1f}", _peak(stats)))
            print_row(job, path.stem, *cells, runs[0]["digest"] == runs[1]["digest"])

    def store(self):
        print_header("Job", "Input", "Seconds", "MiB a rank", "Shuffled, MB", "Same bytes")
        towns, store, cap = self.towns(10**8), self.folder / "store.h5", ("--memory", "500M")
        alike = *cap, "--carry", "none"  # the store does not hold the input's labels
        runs = [
            ("partition", towns, self.run("partition", towns, *cap, output=store.name)),
            *(("outliers", path, self.run("outliers", path, *alike)) for path in (towns, store)),
        ]
        for job, path, stats in runs:
            moved = stats["phases"]["partition"]["bytes"] // 10**6
            same = stats["digest"] == runs[1][2]["digest"] if path == store else ""
            print_row(job, path.stem, f"{stats['seconds']:.1f}", _peak(stats), moved, same)

    def ranks(self):
        """A million rows a rank. With more ranks than cores, times mean nothing."""
        print_header(
            "Ranks", "Most rows / mean", "Most MiB", "Most MB shuffled", "Most MB after that",
            "Same bytes as on 2",
        )  # fmt: skip
        for ranks in (4, 8, 16, 32):
            path = self.towns(ranks * 10**6)
            stats = self.run("outliers", path, "--top", 1000, ranks=ranks)
            loads = [rank["rows"] for rank in stats["ranks"]]
            sent = [(r["bytes"].pop("partition"), sum(r["bytes"].values())) for r in stats["ranks"]]
            print_row(
                ranks,
                f"{max(loads) / np.mean(loads):.2f}",
                _peak(stats),
                *(f"{most / 1e6:.1f}" for most in np.max(sent, axis=0)),
                stats["digest"] == self.run("outliers", path, "--top", 1000)["digest"],
            )


def _peak(stats):
    return f"{max(rank['peak_bytes'] for rank in stats['ranks']) >> 20:,}"


if __name__ == "__main__":
    main(Scale, ["billion", "capped", "store", "ranks"], __doc__)
