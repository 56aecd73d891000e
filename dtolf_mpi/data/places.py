"""The longitudes and latitudes of rows, for a result that is a map."""

from collections.abc import Sequence

import numpy as np

from dtolf_mpi.arrays import Floats, Ints, with_nan
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.ids import take_reported
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.errors import InputError, listing
from dtolf_mpi.io.names import angle_pairs


def place_columns(names: Sequence[str], metric: Metric) -> list[int]:
    """Return which of the coordinates are the longitude and the latitude."""
    if metric.name == "haversine":
        return [0, 1] if metric.order == "lon,lat" else [1, 0]
    pairs = [pair for pair in angle_pairs(names) if not pair.is_sky and metric.name != "sky"]
    if len(pairs) != 1:
        raise InputError(
            "GeoJSON needs a longitude and a latitude on the Earth, "
            f"but the columns are {listing(names)}; write .csv, .parquet or .h5"
        )
    return list(pairs[0].columns if pairs[0].order == "lon,lat" else pairs[0].columns[::-1])


class Places:
    """Making it is collective, and comes before the search drains the rows."""

    def __init__(self, rows: Dataset, columns: list[int]) -> None:
        self._numbering, ordered = rows.numbering, rows.copy().in_row_order()
        self._rows = ordered.converted(lambda _, block: with_nan(block[:, columns]), 2, np.float64)

    def take(self, reported: Ints) -> Floats:
        """Return (longitude, latitude) for rows of this rank, and NaN for one that was dropped."""
        return with_nan(take_reported(self._rows, self._numbering, reported))

    def fetch(self, reported: Ints) -> Floats:
        """Collective. Like `take`, but for any rank's rows, of which none was dropped."""
        return self._rows.fetch(self._numbering.kept_before(reported))
