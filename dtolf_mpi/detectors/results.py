"""Where a ranking's scores go: into a top list, or back to their rows. `reduce` is step 5."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Array, Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.detectors.histogram import Histogram, count_scores
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.parallel.ordering import SortedRuns
from dtolf_mpi.parallel.top import TopK
from dtolf_mpi.partition.buckets import storage_of
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.search.row_values import InRowOrder, RowValues

_MERGING = 10  # how many lists' worth of memory a merge takes


class Scored(NamedTuple):
    """Locations whose scores are exact."""

    scores: Floats  # (k, chosen); a ranking by distance has one row
    chosen: Ints  # positions in all that follow
    points: Array  # (location, column)
    members: Members
    copies: Ints
    squares: Sequence[Floats]  # the k-th, for each k
    densities: Sequence[Floats] = ()  # for each k, if the scores are LOFs


class Wanted(NamedTuple):
    """What a top list is to hold."""

    length: int | None  # None for no limit
    least: float = 0.0  # the lowest score that may be listed
    counts_scores: bool = False  # whether to make a histogram of all scores, and so prune nothing

    @property
    def name(self) -> str:
        """For a checkpoint, whose settings have any threshold."""
        return f"outliers that seek {self.length or 'all'}{' for a report' * self.counts_scores}"


class Listed(NamedTuple):
    """A top list, which every rank gets."""

    total: int
    blocks: Iterator[Array]  # at least one, of records; iterating is collective
    histogram: Histogram  # of this rank's scores


class TopScores:
    """The best locations so far, or rows. Threads may share it."""

    def __init__(self, rows: Dataset, wanted: Wanted, settings: Settings) -> None:
        job, columns = rows.job, settings.metric.vector_columns(rows.columns)
        values = storage_of(rows.no_rows, False) if settings.metric.keeps_values else np.float64
        self._job, self._columns, self._settings = job, columns, settings
        self.length = min(wanted.length or NO_ROW, rows.total_rows)
        self.counts_scores, self.histogram = wanted.counts_scores, Histogram()
        # The key is minus the ranking's score, since a top list keeps the least.
        fields: list[Any] = [("key", "f8"), ("row", "i8"), ("copies", "i8"), ("square", "f8")]
        fields += [("density", "f8"), ("lof_by_k", "f8", (max(len(settings.each_k), 1),))]
        self.dtype = np.dtype([*fields, ("coordinates", values, (columns,))], align=True)
        self.best = TopK(self.length, self.dtype, threshold=(-wanted.least, NO_ROW))
        # Where the list holds rows, any of a pile's first `length` may be in it.
        self.copies_needed = self.length if settings.counts_rows else 1
        held, self._runs = self.length, None
        if not wanted.length:
            held = min(held, max(job.budget.work // (8 * _MERGING * self.dtype.itemsize), 256))
            self._runs = SortedRuns(job, self.dtype, held)
        self._list_bytes = held * self.dtype.itemsize
        job.budget.set_aside(_MERGING * self._list_bytes)

    @property
    def threshold(self) -> float:
        """A lower score cannot be listed: `length` exact scores reach it, or it was asked for."""
        return -self.best.threshold[0]

    def add(self, scored: Scored, keep: Keep[Any]) -> None:
        """Hand the records that may be listed to `keep`."""
        metric, scores = self._settings.metric, scored.scores.max(axis=0)
        if self._settings.rank_by == "k-distance" and scored.densities:
            scores = metric.distance_of(scored.squares[-1][scored.chosen])
        if self.counts_scores:
            keep(count_scores(scores, scored.copies[scored.chosen]))
        contenders = np.flatnonzero(scores >= self.threshold)
        if len(contenders) > self.length:
            cutoff = np.partition(scores[contenders], -self.length)[-self.length]
            contenders = np.flatnonzero(scores >= cutoff)
        members = scored.members.take(scored.chosen[contenders])
        rows = members.first_rows
        if self._settings.counts_rows:
            rows, contenders = members.rows, np.repeat(contenders, members.sizes)
        chosen, records = scored.chosen[contenders], np.empty(len(rows), self.dtype)
        records["key"], records["row"] = -scores[contenders], rows
        records["copies"], records["square"] = scored.copies[chosen], scored.squares[-1][chosen]
        records["lof_by_k"] = records["density"] = np.nan
        if scored.densities:
            records["lof_by_k"] = scored.scores.T[contenders]
            with np.errstate(over="ignore"):
                records["density"] = scored.densities[-1][chosen] / metric.length_unit
        records["coordinates"] = scored.points[chosen, : self._columns]
        keep(records)

    def keep(self, found: Array | tuple[Ints, Ints]) -> None:
        """Take records, or counts of scores."""
        if isinstance(found, tuple):
            return self.histogram.add(*found)
        (self._runs or self.best).keep(found)

    def sync_threshold(self) -> None:
        """Collective. Adopt the threshold of all ranks' best so far."""
        if not self._runs:
            self.best.sync_threshold(self._job)

    def reduce(self, pile_rows: PileRows | None = None) -> Listed:
        """Collective."""
        if self._runs:
            return Listed(*self._runs.merged(), self.histogram)
        records = self.best.sync_threshold(self._job).copy()
        self._job.budget.set_aside(-6 * self._list_bytes)  # an explanation may need them
        return Listed(len(records), iter([records]), self.histogram)


class AllScores:
    """Every row's values: its scores, and `with_states` also the k-th squares and densities."""

    copies_needed = 1

    def __init__(self, rows: Dataset, settings: Settings, with_states: bool = False) -> None:
        self._starts, self._with_states = rows.starts, with_states
        self.width = settings.score_count * (3 if with_states else 1)
        self.values = RowValues(rows.job, [np.empty((0, self.width))])
        self.keep = self.values.keep

    def add(self, scored: Scored, keep: Keep[Any]) -> None:
        states = [*scored.squares, *scored.densities] if self._with_states else []
        columns = [*scored.scores, *(values[scored.chosen] for values in states)]
        members = scored.members.take(scored.chosen)
        for piece in self.values.pieces(members, [np.column_stack(columns)]):
            keep(piece)

    def sync_threshold(self) -> None:
        """Nothing is pruned, so there is no threshold."""

    def reduce(self, pile_rows: PileRows) -> InRowOrder:
        """Collective, though iterating is not. This rank's rows, in order."""
        return self.values.in_row_order(self._starts, pile_rows)


Results = TopScores | AllScores
