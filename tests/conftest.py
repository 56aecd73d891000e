import os
from pathlib import Path

import numpy as np
import pytest
from cases import clusters
from running import save


@pytest.fixture
def points():
    return clusters(np.random.default_rng(0), 600, 2)


@pytest.fixture
def points_file(tmp_path, points):
    return save(tmp_path / "points.h5", points)


@pytest.fixture(scope="session")
def outside_data():
    if not os.getenv("DTOLF_DATA"):
        pytest.skip("DTOLF_DATA is not set")
    return Path(os.environ["DTOLF_DATA"])
