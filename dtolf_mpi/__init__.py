"""Exact outlier and near-duplicate search for data of any size, on threads or MPI ranks."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from dtolf_mpi.errors import NO_WINDOWS, InputError
from dtolf_mpi.version import __version__ as __version__

if TYPE_CHECKING:
    from dtolf_mpi.api import Options, closest_pairs, lof_scores, nearest_neighbours, top_outliers
    from dtolf_mpi.estimator import KNeighborsTransformer as KNeighborsTransformer
    from dtolf_mpi.estimator import LocalOutlierFactor as LocalOutlierFactor
    from dtolf_mpi.index import Index
    from dtolf_mpi.results import Neighbours, Outliers, Pairs

__all__ = [
    "Index",
    "InputError",
    "Neighbours",
    "Options",
    "Outliers",
    "Pairs",
    "closest_pairs",
    "lof_scores",
    "nearest_neighbours",
    "top_outliers",
]
# These are not in __all__, since they need scikit-learn.
_ESTIMATORS = "KNeighborsTransformer", "LocalOutlierFactor"


def __getattr__(name: str) -> Any:
    # numba is slow to import, and `--help` and the generator do without it.
    if name not in (*__all__, *_ESTIMATORS):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if sys.platform == "win32":
        raise ImportError(NO_WINDOWS)
    module = "estimator" if name in _ESTIMATORS else "index" if name == "Index" else "api"
    return getattr(importlib.import_module(f"dtolf_mpi.{module}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
