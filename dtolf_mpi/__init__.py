"""Exact outlier and near-duplicate search for data of any size, on threads or MPI ranks."""

import importlib
from typing import TYPE_CHECKING, Any

from dtolf_mpi.errors import InputError
from dtolf_mpi.version import __version__ as __version__

if TYPE_CHECKING:
    from dtolf_mpi.api import Outliers, Pairs, closest_pairs, lof_scores, top_outliers
    from dtolf_mpi.estimator import LocalOutlierFactor as LocalOutlierFactor

__all__ = ["InputError", "Outliers", "Pairs", "closest_pairs", "lof_scores", "top_outliers"]


def __getattr__(name: str) -> Any:
    # numba is slow to import, and `--help` and the generator do without it.
    if name == "LocalOutlierFactor":  # not in __all__, as it needs scikit-learn
        return importlib.import_module("dtolf_mpi.estimator").LocalOutlierFactor
    if name in __all__:
        return getattr(importlib.import_module("dtolf_mpi.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
