"""An index that is built once, and then answers many queries."""

from __future__ import annotations  # so that help() shows the short names of types

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dtolf_mpi.api.calls import new_job
from dtolf_mpi.api.neighbours import collect_neighbours
from dtolf_mpi.api.options import Options, Table
from dtolf_mpi.arguments import check_whole, parse_within
from dtolf_mpi.arrays import Array, Flags, is_real
from dtolf_mpi.data.checks import check_values
from dtolf_mpi.data.metric import square_within
from dtolf_mpi.data.missing import MissingRule
from dtolf_mpi.data.selection import load_like
from dtolf_mpi.data.signatures import choose_width
from dtolf_mpi.data.vectors import measure_vectors, to_points
from dtolf_mpi.io.memory import index_of
from dtolf_mpi.results.columns import decoded
from dtolf_mpi.results.neighbours import Neighbours, ids_of_neighbours
from dtolf_mpi.runs.run import Run
from dtolf_mpi.search.in_memory import InMemoryIndex, build_index
from dtolf_mpi.search.neighbours import BYTES_A_NEIGHBOUR, CLIENT, NeighbourSettings
from dtolf_mpi.search.planner import start_search
from dtolf_mpi.search.settings import Demand

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_USUAL_K = 20  # the engine is chosen before any query names its k
_CHECKED_ENTRIES = 2**22  # a larger result is first checked against the free memory


class Index:
    """Rows among which to find the neighbours of new ones, exactly.

    It can be pickled, and threads may query it at once. The rows are copied into memory. With
    `comm`, `memory` or `carry`, under the metrics hamming, bits and lsh, or where the rows do not
    fit, it keeps `points` itself instead, and each query reads and partitions them again.

    Args:
        points: as for `top_outliers`.
        comm: making it and each query are then collective, and it cannot be pickled.
        options: see `Options`. Any `scale` is fitted to these rows alone.

    Example:
        >>> index = Index([[0, 0], [3, 4], [9, 9]])
        >>> found = index.query([[3, 3]], k=2)
        >>> found.neighbour.tolist(), found.distance[0, 0].item()
        ([[1, 0]], 1.0)
    """

    def __init__(
        self, points: Table, comm: Intracomm | None = None, **options: Unpack[Options]
    ) -> None:
        self._comm, self._options, self._in_memory = comm, options, None
        with new_job(comm, options) as job:
            run = Run(job, {"against": points}, options, NeighbourSettings)
            (rows,), self._metric = run.datasets, run.settings.metric
            self._reading, self._choice = run.reading, run.choices[0]
            self._rows, self._labels = int(rows.input_starts[-1]), index_of(points)
            # The points, their index and a copy in passing, with a tree's nodes and row numbers.
            needed = rows.total_rows * (24 * self._metric.vector_columns(rows.columns) + 100)
            is_spread = comm is not None or options.get("memory") or needed > job.budget.work
            if is_spread or not self._metric.uses_vectors or options.get("carry") is not None:
                check_values(rows)
                self._points, self._width = points, None
                if run.settings.hashes:  # no batch of queries may have a say in it
                    measure_vectors(rows)
                    self._width = choose_width([rows.in_row_order()])
            else:
                search = start_search([rows], run.settings, Demand(_USUAL_K, _USUAL_K), CLIENT)
                self._scaling, self._numbering = search.vectors.scaling, rows.numbering
                self._ids = rows.fetch_ids(np.arange(self._rows if rows.ids else 0))
                built = build_index(search.engine, search.inputs[0].as_array())
                self._in_memory = InMemoryIndex(*built, options.get("threads"))
            run.finish()

    def __len__(self) -> int:
        return self._rows

    def query(self, new: Table, k: int = 20, within: float | str | None = None) -> Neighbours:
        """The first `k` of the index's rows by (distance, row), for each new row.

        Args:
            new: any input that `points` may be. Named columns are matched by name, and the columns
                of a plain array by their order.
            k: how many for each row. A row that coincides counts, at distance 0.
            within: list only the neighbours up to this distance, which may have a unit as in "50m".

        Returns:
            What `nearest_neighbours(new, k, against=points)` does.

        Example:
            >>> Index([0.0, 5.0, 0.5]).query([0.1], k=3, within=1).neighbour.tolist()
            [[0, 2, -1]]
        """
        if self._in_memory is None:
            return self._query_by_job(new, k, within)
        k, (radius, unit) = check_whole("k", k), parse_within(within)
        metric = replace(self._metric, unit=unit) if unit else self._metric
        values, are_kept = self._values_of(new)
        if len(are_kept) * k > _CHECKED_ENTRIES:
            size = len(are_kept) * k * BYTES_A_NEIGHBOUR
            new_job(None, {}).budget.require(size, "a result of so many neighbours")
        points = to_points(values, metric, self._scaling, "new")
        limit = square_within(radius, metric.distance_of)
        neighbour, distance = self._in_memory.neighbours(points, k, metric.distance_of, limit)
        if len(values) < len(are_kept):
            found, shape = (neighbour, distance), (len(are_kept), k)
            neighbour, distance = np.full(shape, -1), np.full(shape, np.inf)
            neighbour[are_kept], distance[are_kept] = found
        neighbour = self._numbering.reported(neighbour)
        listed = {name: ids[neighbour[neighbour >= 0]] for name, ids in self._ids.items()}
        ids = {name: decoded(own) for name, own in ids_of_neighbours(neighbour, listed).items()}
        labels = index_of(new), self._labels
        return Neighbours(neighbour, distance, self._rows, 0, unit, ids, *labels)

    def _values_of(self, new: Table) -> tuple[Array, Flags]:
        """The rows that have all their values, and which of the input's rows those are."""
        if self._is_plain(new):  # opening an input would take longer than a small query does
            return new, np.ones(len(new), np.bool_)
        rows = load_like(new_job(None, {}), new, self._choice, self._reading, self._metric)
        check_values(rows)
        return rows.as_array(), rows.numbering.are_kept(0, int(rows.input_starts[-1]))

    def _is_plain(self, new: Any) -> bool:
        """Whether it is an array of the index's columns, with no missing value."""
        if type(new) is not np.ndarray or new.shape[1:] != (len(self._choice.used),):
            return False
        rule = MissingRule(True, self._reading.missing_numbers, self._metric.name == "cosine")
        is_numbers = is_real(new.dtype) and new.dtype.itemsize <= 8
        return is_numbers and len(new) > 0 and not rule.rows_lacking(new).any()

    def _query_by_job(self, new: Table, k: int, within: float | str | None) -> Neighbours:
        given: dict[str, Any] = {**self._options, "k": k, "within": within}
        given |= {"against_columns": self._choice.schema.spell(self._choice.used), "columns": None}
        given |= {"against_id": given.pop("id", None), "scales_by_targets": True}
        given |= {"metric": self._metric.name, "periodic": self._metric.periodic or "none"}
        given |= {"width": self._width}
        sources = {"new": new, "against": self._points}
        with new_job(self._comm, {}) as job:
            return collect_neighbours(Run(job, sources, given, NeighbourSettings), sources)
