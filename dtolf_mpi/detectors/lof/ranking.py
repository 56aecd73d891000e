"""Where finished scores go: into a top list, or back to their rows. Their `reduce` is step 5."""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Array, Floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.detectors.lof.scoring import Scored
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.parallel.top import TopK
from dtolf_mpi.partition.buckets import storage_of
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.search.row_values import InRowOrder, RowValues


class TopScores:
    """The best `length` locations so far, or rows. Threads may share it."""

    def __init__(self, rows: Dataset, length: int, settings: Settings) -> None:
        job, columns = rows.job, settings.metric.vector_columns(rows.columns)
        values = storage_of(rows.no_rows, False) if settings.metric.keeps_values else np.float64
        self.length, self._job, self._columns, self._settings = length, job, columns, settings
        # The key is minus the ranking's score, since a top list keeps the least.
        fields: list[Any] = [("key", "f8"), ("row", "i8"), ("copies", "i8"), ("square", "f8")]
        fields += [("density", "f8"), ("lof_by_k", "f8", (len(settings.each_k),))]
        self._dtype = np.dtype([*fields, ("coordinates", values, (columns,))], align=True)
        self.best = TopK(length, self._dtype, threshold=(0.0, NO_ROW))
        self.keep = self.best.keep
        # Where the list holds rows, any of a pile's first `length` may be in it.
        self.copies_needed = length if settings.counts_rows else 1
        self._list_bytes = length * self._dtype.itemsize
        job.budget.set_aside(10 * self._list_bytes)  # merging holds several lists at once

    @property
    def threshold(self) -> float:
        """`length` exact scores reach it, so a lower score cannot be listed. At first it is 0."""
        return -self.best.threshold[0]

    def add(self, scored: Scored, keep: Keep[Any]) -> None:
        """Hand the records that may be listed to `keep`."""
        state, metric = scored.states[-1], self._settings.metric
        if self._settings.rank_by == "lof":
            scores = scored.scores.max(axis=0)
        else:
            scores = metric.distance_of(state.squares[scored.chosen])
        contenders = np.flatnonzero(scores >= self.threshold)
        if len(contenders) > self.length:
            cutoff = np.partition(scores[contenders], -self.length)[-self.length]
            contenders = np.flatnonzero(scores >= cutoff)
        members = scored.members.take(scored.chosen[contenders])
        rows = members.first_rows
        if self._settings.counts_rows:
            rows, contenders = members.rows, np.repeat(contenders, members.sizes)
        chosen, records = scored.chosen[contenders], np.empty(len(rows), self._dtype)
        records["key"], records["row"] = -scores[contenders], rows
        records["copies"], records["square"] = state.copies[chosen], state.squares[chosen]
        records["lof_by_k"] = scored.scores.T[contenders]
        with np.errstate(over="ignore"):
            records["density"] = state.density[chosen] / metric.length_unit
        records["coordinates"] = scored.points[chosen, : self._columns]
        keep(records)

    def sync_threshold(self) -> Array:
        """Collective. The best of all ranks so far, whose threshold this rank adopts."""
        return self.best.sync_threshold(self._job)

    def reduce(self, pile_rows: PileRows) -> Array:
        """Collective. The top list, on every rank."""
        records = self.sync_threshold().copy()
        self._job.budget.set_aside(-6 * self._list_bytes)  # an explanation may need them
        return records


class AllScores:
    """Every row's values: a score for each k, and `with_states` also k-th squares and densities."""

    copies_needed = 1

    def __init__(self, rows: Dataset, settings: Settings, with_states: bool = False) -> None:
        self._starts, self._with_states = rows.starts, with_states
        width = len(settings.each_k) * (3 if with_states else 1)
        self.values = RowValues(rows.job, [np.empty((0, width))])
        self.keep = self.values.keep

    def add(self, scored: Scored, keep: Keep[Any]) -> None:
        columns: list[Floats] = list(scored.scores)
        for name in ("squares", "density") if self._with_states else ():
            columns += [getattr(state, name)[scored.chosen] for state in scored.states]
        members = scored.members.take(scored.chosen)
        for piece in self.values.pieces(members, [np.column_stack(columns)]):
            keep(piece)

    def sync_threshold(self) -> None:
        """Nothing is pruned, so there is no threshold."""

    def reduce(self, pile_rows: PileRows) -> InRowOrder:
        """Collective, though iterating is not. This rank's rows, in order."""
        return self.values.in_row_order(self._starts, pile_rows)


Results = TopScores | AllScores
