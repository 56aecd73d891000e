"""What `--kept` adds to a job, against the library's bare read and write of the same file."""

import statistics
import subprocess
import sys

import numpy as np
from bench import TWO_RANKS, Bench, load, main, print_header, print_row
from files import LAS_STEP
from formats import CAP, SLACK, TIMED
from measure import ENVIRONMENT, measure

_LAS = "import laspy; laspy.read(path).write(copy)"
# As for reading, the import counts. Unlike dtolf, none of these waits until its file is on disk.
BARE_COPIES = {
    ".h5": "import h5py; h5py.File(copy, 'w')['points'] = h5py.File(path)['points'][:]",
    ".npy": "numpy.save(copy, numpy.load(path))",
    ".csv": "from pyarrow import csv; csv.write_csv(csv.read_csv(path), copy)",
    ".parquet": "from pyarrow import parquet; parquet.write_table(parquet.read_table(path), copy)",
    ".fits": "from astropy.table import Table; Table.read(path).write(copy)",
    ".las": _LAS,
    ".laz": _LAS,
}


class Cleaning(Bench):
    @property
    def rows(self):
        return 10**7 if self.full else 2 * 10**6

    def bare_copy(self, path, copy):
        code = f"copy = {str(copy)!r}; {BARE_COPIES[path.suffix]}"
        command, times = [sys.executable, "-c", TIMED, path, code], []
        for _ in range(self.repeats):
            copy.unlink(missing_ok=True)
            times.append(float(subprocess.check_output(command, env=ENVIRONMENT)))
        return statistics.median(times)

    def compare(self, original, suffixes, launcher):
        title = f"{self.rows:,} rows, on {'2 ranks' if launcher else 'threads'}"
        columns = "Without, s", "With --kept, s", "Added, s", "Bare, s", "Aim, s", "Capped, MiB"
        print_header(title, *columns)
        for suffix in suffixes:
            path, kept = self.in_format(original, suffix), self.folder / f"kept{suffix}"
            options = "--top", 100, "--kept", kept
            plain, cleaned = (
                measure(self.ours("outliers", path, *own, launcher=launcher), self.repeats).seconds
                for own in (options[:2], options)
            )
            ranks = self.stats("outliers", path, *options, *CAP, ranks=2 if launcher else 1)[
                "ranks"
            ]
            bare = self.bare_copy(path, kept)
            seconds = plain, cleaned, cleaned - plain, bare, SLACK * bare
            capped = max(rank["peak_bytes"] for rank in ranks) >> 20
            print_row(suffix, *(f"{each:.2f}" for each in seconds), capped)
            kept.unlink()

    def tables(self, launcher):
        suffixes = ".h5", ".npy", ".parquet", ".csv", ".fits"
        self.compare(self.made("towns", self.rows), suffixes, launcher)

    def clouds(self, launcher):
        cloud = self.folder / f"cloud_{self.rows}_seed{self.seed}.h5"
        if not cloud.exists():
            points = load(self.made("uniform", self.rows, 3)) * 1000
            self.save(cloud.stem, np.rint(points / LAS_STEP) * LAS_STEP)
        self.compare(cloud, (".las", ".laz"), launcher)

    def part(self, name):
        for launcher in (TWO_RANKS, []):
            getattr(self, name)(launcher)


if __name__ == "__main__":
    main(Cleaning, ["tables", "clouds"], __doc__)
