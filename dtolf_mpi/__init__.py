"""Exact outlier and near-duplicate search for data of any size, on threads or MPI ranks."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from dtolf_mpi.errors import NO_WINDOWS, InputError
from dtolf_mpi.version import __version__ as __version__

if TYPE_CHECKING:
    from dtolf_mpi.api.neighbours import nearest_neighbours
    from dtolf_mpi.api.options import Options
    from dtolf_mpi.api.outliers import lof_scores, outlier_scores, top_outliers
    from dtolf_mpi.api.pairs import closest_pairs, connected_groups, deduplicate, match
    from dtolf_mpi.estimator import KNeighborsTransformer as KNeighborsTransformer
    from dtolf_mpi.estimator import LocalOutlierFactor as LocalOutlierFactor
    from dtolf_mpi.index import Index
    from dtolf_mpi.results.groups import Groups
    from dtolf_mpi.results.neighbours import Neighbours
    from dtolf_mpi.results.outliers import Outliers
    from dtolf_mpi.results.pairs import Pairs
    from dtolf_mpi.results.partners import Deduplicated, Matches

__all__ = [
    "Deduplicated",
    "Groups",
    "Index",
    "InputError",
    "Matches",
    "Neighbours",
    "Options",
    "Outliers",
    "Pairs",
    "closest_pairs",
    "connected_groups",
    "deduplicate",
    "lof_scores",
    "match",
    "nearest_neighbours",
    "outlier_scores",
    "top_outliers",
]
# The estimators are not in __all__, since they need scikit-learn.
_MODULES = {
    "Deduplicated": "results.partners",
    "Groups": "results.groups",
    "Index": "index",
    "KNeighborsTransformer": "estimator",
    "LocalOutlierFactor": "estimator",
    "Matches": "results.partners",
    "Neighbours": "results.neighbours",
    "Options": "api.options",
    "Outliers": "results.outliers",
    "Pairs": "results.pairs",
    "closest_pairs": "api.pairs",
    "connected_groups": "api.pairs",
    "deduplicate": "api.pairs",
    "lof_scores": "api.outliers",
    "match": "api.pairs",
    "nearest_neighbours": "api.neighbours",
    "outlier_scores": "api.outliers",
    "top_outliers": "api.outliers",
}


def __getattr__(name: str) -> Any:
    # numba is slow to import, and `--help` and the generator do without it.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if sys.platform == "win32":
        raise ImportError(NO_WINDOWS)
    return getattr(importlib.import_module(f"dtolf_mpi.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
