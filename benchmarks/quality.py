"""How well scores find the labelled outliers of ADBench."""

import os
import warnings
from pathlib import Path

import h5py
import numpy as np
from bench import Bench, main, print_header, print_row
from sklearn import neighbors
from sklearn.metrics import roc_auc_score

from dtolf_mpi import lof_scores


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


if __name__ == "__main__":
    main(Quality, ["adbench"], __doc__)
