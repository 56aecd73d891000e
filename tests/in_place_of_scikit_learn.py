"""A pytest plugin that runs scikit-learn's own tests on our classes."""

from sklearn import neighbors

from dtolf_mpi import KNeighborsTransformer, LocalOutlierFactor

neighbors.LocalOutlierFactor = LocalOutlierFactor
neighbors.KNeighborsTransformer = KNeighborsTransformer
