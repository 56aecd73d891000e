"""scikit-learn's classes on this package's search. Only the import changes."""

from dtolf_mpi.estimator.lof import LocalOutlierFactor
from dtolf_mpi.estimator.transformer import KNeighborsTransformer

__all__ = ["KNeighborsTransformer", "LocalOutlierFactor"]
