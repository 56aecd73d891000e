"""Section V of the DTOLF paper at a workstation's scale: tables, and the plots in FOLDER/paper.png.

As there, k is 6 and N is 0.0001% of the rows unless they vary, and the map and the roads are
shifted copies of real ones, from DTOLF_DATA/data. The quick form has a tenth of the rows.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from bench import TWO_RANKS, Bench, main, print_header, print_row
from measure import seconds_of

MILLION = 10**6
SOURCES = {"map": "osm_nodes", "road": "tiger_segments"}
PHASES = "read", "partition", "local", "exchange", "boundary", "reduce"
STEPS = "pruning", "elimination", "correlation-aware cuts"
WITHOUT = sys.executable, Path(__file__).with_name("without.py")


class Paper(Bench):
    def input(self, data, millions):
        rows = millions * MILLION // (1 if self.full else 10)
        if data == "sky":  # the real one is too small, and shifts would break its correlations
            return self.made("stars", rows, 7)
        if not (source := self.real(SOURCES[data])):
            sys.exit(f"{SOURCES[data]}.h5 is not in DTOLF_DATA/data")
        path = self.folder / f"{data}_{rows}.h5"
        if not path.exists():
            shape = "--source", source, "--rows", rows, "--order", "sorted"
            seconds_of([*TWO_RANKS, "dtolf-gen", "replicate", *shape, "-o", path, "--quiet"])
        return path

    def fastest(self, job, path, *options, **how):
        runs = [self.stats(job, path, *options, **how) for _ in range(1 + self.repeats)]
        return min(runs, key=lambda stats: stats["seconds"])

    def outliers(self, path, *options, k=6, top="0.0001%", **how):
        return self.fastest("outliers", path, "-k", k, "--top", top, *options, **how)

    def sweeps(self):
        on_map, on_sky = self.input("map", 8), self.input("sky", 4)
        return {
            "million rows of the map": {
                f"{size / (1 if self.full else 10):g}": self.outliers(self.input("map", size))
                for size in (2, 8, 32, 64)
            },
            "k, on the map": {k: self.outliers(on_map, k=k) for k in (1, 6, 20, 50, 100)},
            "N, on the map": {
                top: self.outliers(on_map, top=top) for top in (10, 100, 1000, 10_000)
            },
            "columns": {
                "2, map": self.outliers(on_map),
                "4, road": self.outliers(self.input("road", 8)),
                **{
                    f"{n}, sky": self.outliers(on_sky, "--columns", f"0-{n - 1}") for n in (2, 5, 7)
                },
                "7, SDSS": self.outliers(self.real("sdss_quasars")),
            },
        }

    def variants(self, path):
        runs = {"dtolf": self.outliers(path)}
        listed = self.output.read_bytes()
        for step in STEPS:
            runs[f"no {step}"] = self.outliers(path, program=[*WITHOUT, step])
            assert self.output.read_bytes() == listed, f"the top list differs without {step}"
        return runs | {"score every row": self.fastest("scores", path, "-k", 6)}

    def experiments(self):
        sizes = {"map": 32, "road": 8, "sky": 4}
        panels = self.sweeps() | {
            f"steps, on the {data}": self.variants(self.input(data, millions))
            for data, millions in sizes.items()
        }
        print_header("Varying", "Value", "Seconds", "Pruned", "Eliminated", "Duplication rate")
        for title, runs in panels.items():
            for value, stats in runs.items():
                seconds = f"{stats['seconds']:.2f}"
                pruned = share(stats, "pruned_by_cell") + share(stats, "pruned_by_point")
                shares = pruned, share(stats, "eliminated"), share(stats, "sent")
                print_row(title, value, seconds, *(f"{each:.2%}" for each in shares))
        plot(panels).savefig(self.folder / "paper.png", dpi=70)


def share(stats, count):
    return stats[count] / stats["rows"]


def plot(panels):
    """A line of three plots for each panel."""
    figure, lines = plt.subplots(len(panels), 3, figsize=(14, 2.3 * len(panels)), layout="tight")
    for (title, runs), (times, eliminated, sent) in zip(panels.items(), lines, strict=True):
        names = list(map(str, runs))
        seconds = np.array([[s["phases"][p]["seconds"] for p in PHASES] for s in runs.values()])
        others = [stats["seconds"] for stats in runs.values()] - seconds.sum(axis=1)
        ends = np.zeros(len(runs))
        for phase, widths in zip([*PHASES, "start, write"], [*seconds.T, others], strict=True):
            times.barh(names, widths, left=ends, label=phase)
            ends += widths
        times.set(ylabel=title, xlabel="seconds")
        for axes, count, label in [
            (eliminated, "eliminated", "eliminated, % of rows"),
            (sent, "sent", "duplication rate: points sent, % of rows"),
        ]:
            bars = axes.barh(
                names, [100 * share(s, count) for s in runs.values()], color="slategrey"
            )
            axes.bar_label(bars, fmt="%.3g", padding=2)
            axes.set(xlabel=label, yticks=[])
            axes.margins(x=0.15)
        for axes in (times, eliminated, sent):
            axes.invert_yaxis()
    lines[0, 0].legend(ncols=2, fontsize="small")
    return figure


if __name__ == "__main__":
    main(Paper, ["experiments"], __doc__)
