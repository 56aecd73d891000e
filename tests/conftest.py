import os
from pathlib import Path

import numpy as np
import pytest
from cases import clusters
from running import save

from dtolf_mpi.search import costs
from dtolf_mpi.search.blocks.filters import Float32Filter, Uint8Filter


@pytest.fixture
def points():
    return clusters(np.random.default_rng(0), 600, 2)


@pytest.fixture
def points_file(tmp_path, points):
    return save(tmp_path / "points.h5", points)


@pytest.fixture
def either_filter(seed, monkeypatch):
    """The seed picks the filter, however badly it suits the data."""
    unwanted = [Uint8Filter, Float32Filter][np.random.default_rng([seed, 9]).integers(2)]
    monkeypatch.setattr(costs, "_filter_cost", lambda filter: 1e9 * isinstance(filter, unwanted))
    monkeypatch.setattr(costs, "_product_cost", lambda _: 0.0)


@pytest.fixture(scope="session")
def outside_data():
    if not os.getenv("DTOLF_DATA"):
        pytest.skip("DTOLF_DATA is not set")
    return Path(os.environ["DTOLF_DATA"])


@pytest.fixture
def small_cleaned_blocks(monkeypatch):
    monkeypatch.setattr("dtolf_mpi.arrays._BLOCK_VALUES", 400)
    monkeypatch.setattr("dtolf_mpi.data.cleaning._MASK_ROWS", 64)
    monkeypatch.setattr("dtolf_mpi.io.cleaned.hdf5_copy._BLOCK_BYTES", 1000)
    for module in ("dtolf_mpi.io.text", "dtolf_mpi.io.cleaned.text"):
        monkeypatch.setattr(f"{module}.CHUNK_BYTES", 5000)
