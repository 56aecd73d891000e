"""How well scores find the labelled outliers of ADBench, and times by metric and interface."""

import os
import statistics
import time
import warnings
from pathlib import Path

import h5py
import numpy as np
from measure import measure
from run import Bench, main, print_header, print_row
from sklearn import neighbors
from sklearn.metrics import roc_auc_score

from dtolf_mpi import LocalOutlierFactor, lof_scores


class Quality(Bench):
    def adbench(self):
        """Precision at N, where N is the number of labelled outliers. Ties go to the first row."""
        print_header("Input", "scikit-learn", "dtolf", "`-k 10,20,40`", "`--scale robust`")
        for path in sorted(Path(os.getenv("DTOLF_DATA", self.folder)).glob("data/adbench_*.h5")):
            with h5py.File(path) as file:
                points, labels = file["points"][:].astype(float), file["labels"][:]
            with warnings.catch_warnings(action="ignore"):  # about the copies
                theirs = -neighbors.LocalOutlierFactor(20).fit(points).negative_outlier_factor_
            options = {}, {"k": [10, 20, 40]}, {"scale": "robust"}
            cells = (
                f"{roc_auc_score(labels, scores):.2f} / "
                f"{labels[np.argsort(-scores, kind='stable')[: labels.sum()]].mean():.2f}"
                for scores in [theirs, *(lof_scores(points, **each) for each in options)]
            )
            print_row(path.stem.removeprefix("adbench_"), *cells)

    def metrics(self):
        print_header("Metric, on 10 million rows", "Seconds", "Beside euclidean")
        with h5py.File(self.input("towns")) as file:
            degrees = np.clip(file["points"][:] * [320, 140] - [160, 70], [-360, -90], [360, 90])
        path = self.save("degrees", degrees)
        times = {}
        for name, options in {
            "euclidean": [],
            "haversine": ["--order", "lon,lat"],
            "manhattan": ["--metric", "manhattan"],
            "chebyshev": ["--metric", "chebyshev"],
            "periodic": ["--periodic", "360,180"],
        }.items():
            times[name] = measure(self.ours("outliers", path, *options), self.repeats).seconds
            print_row(name, f"{times[name]:.2f}", f"{times[name] / times['euclidean']:.2f}")

    def estimator(self):
        print_header("`fit` on a million 2-D rows", "dtolf, s", "scikit-learn, s", "Times faster")
        with h5py.File(self.input("towns")) as file:
            inputs = {"towns": file["points"][: 10**6]}
        inputs["Gaussian"] = np.random.default_rng(self.seed).normal(size=(10**6, 2))
        LocalOutlierFactor().fit(inputs["towns"])

        def seconds(kind, points):
            start = time.perf_counter()
            kind(n_jobs=2).fit(points)
            return time.perf_counter() - start

        for name, points in inputs.items():
            ours, theirs = (
                statistics.median(seconds(kind, points) for _ in range(self.repeats))
                for kind in (LocalOutlierFactor, neighbors.LocalOutlierFactor)
            )
            print_row(name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    main(Quality, ["adbench", "metrics", "estimator"], __doc__)
