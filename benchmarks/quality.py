"""How well each ranking finds outliers: the labelled ones of ADBench, and planted ones."""

import os
import warnings
from pathlib import Path

import h5py
import numpy as np
from bench import Bench, main, print_header, print_row
from sklearn import datasets, neighbors
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

from dtolf_mpi import lof_scores, outlier_scores

LOCAL = "lof", "k-distance", "mean-distance"
FOREST_SEEDS = range(5)


def labelled(path):
    if path.suffix == ".npz":
        with np.load(path) as file:
            return file["X"].astype(float), file["y"]
    with h5py.File(path) as file:
        return file["points"][:].astype(float), file["labels"][:]


def judged(labels, scores):
    return roc_auc_score(labels, scores), average_precision_score(labels, scores)


def found_among(scores, labels):
    """How many of the N outliers have one of the N highest scores. Ties go to the first row."""
    return labels[np.argsort(-scores, kind="stable")[: labels.sum()]].sum()


def each_judged(points, labels):
    """(ROC AUC, average precision) for each ranking, and last for IsolationForest."""
    ours = [outlier_scores(points, rank_by=name, scale="robust") for name in LOCAL]
    ours.append(outlier_scores(points, rank_by="global-distance"))
    forests = (IsolationForest(random_state=seed).fit(points) for seed in FOREST_SEEDS)
    theirs = [judged(labels, -forest.score_samples(points)) for forest in forests]
    return np.array([*(judged(labels, scores) for scores in ours), np.mean(theirs, axis=0)])


def with_each_class_rare(random, name):
    """A table of scikit-learn's for each of its classes, with that class thinned to about 3%."""
    points, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
    for rare in np.unique(classes):
        others = np.flatnonzero(classes != rare)
        few = random.choice(np.flatnonzero(classes == rare), max(5, len(others) // 32), False)
        rows = random.permutation(np.append(others, few))
        yield points[rows], classes[rows] == rare


def print_judged(results):
    """Takes each input's name and its `each_judged`. The best ROC AUC of a line is bold."""
    print_header("Input", *(f"`{name}`" for name in (*LOCAL, "global-distance")), "IsolationForest")
    for name, table in (results | {"**Mean**": np.mean(list(results.values()), axis=0)}).items():
        digits = 2 if name in results else 3
        cells = [f"{auc:.{digits}f} / {precision:.{digits}f}" for auc, precision in table]
        best = max(cell.split()[0] for cell in cells)
        print_row(name, *(f"**{cell}**" if cell.startswith(best) else cell for cell in cells))


class Quality(Bench):
    def real_files(self, pattern):
        paths = Path(os.getenv("DTOLF_DATA", self.folder), "data").glob(pattern)
        return sorted(paths, key=lambda path: path.name.lower())

    def adbench(self):
        if paths := self.real_files("adbench/*.npz"):
            print_judged({path.stem: each_judged(*labelled(path)) for path in paths})

    def other_tables(self):
        """ADBench's large tables that are not among the small ones, and scikit-learn's."""
        small, results = {path.stem for path in self.real_files("adbench/*.npz")}, {}
        for path in self.real_files("adbench_*.h5"):
            if (name := path.stem.removeprefix("adbench_")) not in small:
                results[name] = each_judged(*labelled(path))
        random = np.random.default_rng(self.seed)
        for name in ("digits", "iris", "wine"):
            tables = with_each_class_rare(random, name)
            results[name] = np.mean([each_judged(*table) for table in tables], axis=0)
        print_judged(results)

    def clumps(self):
        """120 errors lie around a normal cloud, alone or in tight clumps. Which k finds them?"""
        each_k, random = (5, 20, 80), np.random.default_rng(self.seed)
        print_header("Errors a clump", *(f"`{name}`, k = 5 / 20 / 80" for name in LOCAL))
        for size in (1, 10, 40):
            centres = random.normal(size=(120 // size, 3))
            centres *= 7 / np.linalg.norm(centres, axis=1, keepdims=True)
            errors = centres.repeat(size, axis=0) + random.normal(0, 0.05, (120, 3))
            points = np.vstack([random.normal(size=(20_000, 3)), errors])
            labels = np.arange(len(points)) >= 20_000
            counts = (
                [found_among(outlier_scores(points, k=k, rank_by=name), labels) for k in each_k]
                for name in LOCAL
            )
            print_row(size, *(" / ".join(map(str, each)) for each in counts))

    def clean_scores(self):
        """What data with no errors scores: the median, the 99.9th percentile and the largest."""
        print_header("100,000 clean rows", "`lof`", "`global-distance`")
        random = np.random.default_rng(self.seed)
        for kind, columns in [("normal", 2), ("normal", 10), ("lognormal", 10)]:
            points = getattr(random, kind)(size=(100_000, columns))
            each = (outlier_scores(points, rank_by=name) for name in ("lof", "global-distance"))
            marks = (np.percentile(scores, [50, 99.9, 100]) for scores in each)
            print_row(
                f"{kind}, {columns} columns", *(" / ".join(f"{x:.1f}" for x in m) for m in marks)
            )

    def tracks(self):
        """200 cars report once a second on a grid of streets, and 100 fixes jump by 50 to 300 m."""
        random, (cars, blocks, fixes) = np.random.default_rng(self.seed), (200, 50, 10)
        headings = 1j ** random.integers(4, size=(cars, blocks)).repeat(fixes, axis=1)
        starts = 100 * random.integers(20, size=(cars, 2)) @ [1, 1j]
        places = starts[:, None] + (10 * headings).cumsum(axis=1)
        places += random.normal(0, 3, (*places.shape, 2)) @ [1, 1j]
        labels = (random.permutation(places.size) < 100).reshape(places.shape)
        places[labels] += random.uniform(50, 300, 100) * np.exp(2j * np.pi * random.random(100))
        points = np.column_stack([places.real.ravel(), places.imag.ravel()])
        scores = {f"`{name}`": outlier_scores(points, rank_by=name) for name in LOCAL}
        speeds = np.pad(np.abs(np.diff(places)), [(0, 0), (1, 1)], "edge")
        scores["the lesser speed, to or from a fix"] = np.minimum(speeds[:, 1:], speeds[:, :-1])
        print_header("Ranking", "Jumps in its top 100")
        for name, values in scores.items():
            print_row(name, found_among(values.ravel(), labels.ravel()))

    def lof_options(self):
        """Precision at N, where N is the number of labelled outliers."""
        print_header("Input", "scikit-learn", "dtolf", "`-k 10,20,40`", "`--scale robust`")
        for path in self.real_files("adbench_*.h5"):
            points, labels = labelled(path)
            with warnings.catch_warnings(action="ignore"):  # about the copies
                theirs = -neighbors.LocalOutlierFactor(20).fit(points).negative_outlier_factor_
            options = {}, {"k": [10, 20, 40]}, {"scale": "robust"}
            cells = (
                f"{roc_auc_score(labels, scores):.2f} / "
                f"{found_among(scores, labels) / labels.sum():.2f}"
                for scores in [theirs, *(lof_scores(points, **each) for each in options)]
            )
            print_row(path.stem.removeprefix("adbench_"), *cells)


if __name__ == "__main__":
    parts = ["adbench", "other_tables", "clumps", "clean_scores", "tracks", "lof_options"]
    main(Quality, parts, __doc__)
