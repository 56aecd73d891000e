"""Runs that rank or score rows. All of it is collective."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np

from dtolf_mpi.arguments import RANKINGS, check_choice
from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.detectors.by_group import rank_outliers, score_rows
from dtolf_mpi.detectors.copies import find_copies
from dtolf_mpi.detectors.results import Wanted
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.errors import InputError
from dtolf_mpi.report.around import Around
from dtolf_mpi.report.explanation import as_columns, explain
from dtolf_mpi.results.outliers import Outliers
from dtolf_mpi.runs.report import REPORTED, Findings, rows_for_report, write_report
from dtolf_mpi.runs.run import Run, warn
from dtolf_mpi.spill.spill_dict import SpillDict

_NOT_FOR_GLOBAL = "k", "metric", "scale", "resolution", "periodic", "order", "duplicates"
_WHOLE_LIST_COPIES = 6  # of its records, while they are turned into columns


def ranking_options(options: Mapping[str, Any], lists: bool) -> dict[str, Any]:
    """Not collective. Check the options of a run that `lists` outliers or else writes scores."""
    options = dict(options)
    check_choice("rank_by", options["rank_by"], RANKINGS)
    if options["rank_by"] == "global-distance":
        for name in _NOT_FOR_GLOBAL:
            value = options.get(name)
            if value is not None and not (isinstance(value, str) and value in ("auto", "distinct")):
                raise InputError(f"global-distance has nothing to tune, so it takes no {name}")
        options |= {"metric": "manhattan", "periodic": "none"}
    if lists and options.get("carry") is None:
        options["carry"] = "all"
    if options.get("kept") and options["top"] is None and options["above"] is None:
        raise InputError("say which rows the kept ones are to lack, by above or top")
    return options


class OutlierList:
    """A top list in the job's own row numbers. Making one does the search.

    A list with no limit comes in several blocks, unless it `is_whole`.
    """

    def __init__(
        self,
        inputs: Sequence[Dataset],
        settings: Settings,
        top: int | Fraction | None,
        explains: bool = False,
        reports: bool = False,
        removes: bool = False,
        is_whole: bool = True,
    ) -> None:
        rows, self._settings, self._explains = inputs[0], settings, explains
        self._job, self._names, looks_again = rows.job, rows.names, explains or reports or removes
        self._inputs = [each.copy() for each in inputs if looks_again]
        length = None if top is None else _length_of(top, rows)
        least = 0.0 if settings.above is None else max(math.nextafter(settings.above, math.inf), 0)
        # One more than was asked for shows whether the list is cut inside a tie.
        wanted = Wanted(length and length + 1, least, counts_scores=reports)
        listed, self.search = rank_outliers(inputs, settings, wanted, looks_again)
        self.total, self._blocks, self.histogram = listed
        self.around: list[Around] | None = None
        self._explanation: dict[str, Array] = {}
        self._removed = SpillDict[int, Ints](rows.job.budget) if removes else None
        self._piled = [np.empty(0, np.int64)]
        if length or is_whole or explains or reports:
            records = self._gathered(rows, length)
            if explains or reports:
                self._explain(records if explains else records[:REPORTED], reports)
            self.total, self._blocks = len(records), iter([records])

    def __iter__(self) -> Iterator[Outliers]:
        for records in self._blocks:
            if self._removed is not None:
                alone = records["row"][records["copies"] == 1]
                self._removed[len(self._removed)] = alone[
                    self._job.team.rank :: self._job.team.size
                ]
                self._piled.append(records["row"][records["copies"] > 1])
            yield self._as_outliers(records)

    def removed_rows(self) -> Iterator[Ints]:
        """Once the list is read: its rows and their copies, each on some rank."""
        assert self._removed is not None
        copies = find_copies(self._inputs, self._settings, self.search, np.concatenate(self._piled))
        return chain((rows for _, rows in self._removed.drain()), copies)

    def _gathered(self, rows: Dataset, length: int | None) -> Array:
        first = next(self._blocks)
        if not length:
            size = _WHOLE_LIST_COPIES * self.total * first.itemsize
            self._job.budget.require(size, f"a list of {self.total:,} outliers")
        records = np.concatenate([first, *self._blocks])
        if length and len(records) > length and records["key"][-1] == records["key"][-2]:
            last, left_out = rows.numbering.reported(records["row"][-2:])
            tie = f"row {left_out} has the same score as row {last}, and is left out"
            warn(self._job, f"the list ends inside a tie: {tie}")
        return records[:length]

    def _explain(self, records: Array, reports: bool) -> None:
        inputs, settings = self._inputs, self._settings
        found = explain(inputs, settings, self.search, records, looks_around=reports)
        self.around = [each.around for each in found[:REPORTED]]
        if not self._explains:
            return
        if settings.each_k and np.isnan(records["density"]).any():
            _add_lof(records, inputs, settings)
        self._explanation = as_columns(found, records, inputs[-1])
        if not settings.each_k:
            del self._explanation["density"], self._explanation["neighbour_density"]

    def _as_outliers(self, records: Array) -> Outliers:
        settings, rank_by = self._settings, self._settings.rank_by
        has_lof = rank_by == "lof" or (self._explains and bool(settings.each_k))
        by_k = zip(settings.each_k if has_lof else (), records["lof_by_k"].T.copy(), strict=False)
        has_k_distance, coordinates = has_lof or rank_by == "k-distance", records["coordinates"]
        return Outliers(
            row=records["row"].copy(),
            score=-records["key"],
            rank_by=rank_by,
            k_distance=settings.metric.distance_of(records["square"].copy())
            if has_k_distance
            else None,
            copies=records["copies"].copy(),
            coordinates=as_floats(coordinates[:, : len(self._names)]) + 0.0,  # -0.0 is 0.0
            column_names=self._names,
            lof_by_k=dict(by_k),
            explanation=self._explanation,
        )


def _length_of(top: int | Fraction, rows: Dataset) -> int:
    return math.ceil(top * rows.total_rows) if isinstance(top, Fraction) else top


def _add_lof(records: Array, inputs: Sequence[Dataset], settings: Settings) -> None:
    """A ranking by distance has found no LOF, which rests on the values of all rows."""
    job, levels = inputs[0].job, len(settings.each_k)
    values = np.zeros((len(records), 3 * levels))
    with job.aside("explain"):
        copies, lof = [rows.copy() for rows in inputs], replace(settings, rank_by="lof")
        for first, (block,) in score_rows(copies, lof, with_states=True):
            own = np.flatnonzero((first <= records["row"]) & (records["row"] < first + len(block)))
            values[own] = block[records["row"][own] - first]
    values = job.team.reduce(values)  # one rank has each row, and the others add 0
    records["lof_by_k"], records["square"] = values[:, :levels], values[:, 2 * levels - 1]
    with np.errstate(over="ignore"):
        records["density"] = values[:, -1] / settings.metric.length_unit


def list_outliers(
    run: Run[Settings], top: int | Fraction | None, explains: bool, is_whole: bool
) -> tuple[int, Iterator[Outliers]]:
    """The length of the list, and its blocks. Reading them to their end writes the other files."""
    rows, kept, removes = run.datasets[0], rows_for_report(run), "kept" in run.outputs
    top = 100 if top is None and run.settings.above is None else top
    if top and run.settings.above is None:
        run.require_carried(_length_of(top, rows))
    found = OutlierList(run.datasets, run.settings, top, explains, bool(kept), removes, is_whole)

    def blocks() -> Iterator[Outliers]:
        for block in found:
            run.infinite += 0 if run.job.team.rank else int(np.isinf(block.score).sum())
            reported = rows.numbering.reported(block.row)
            is_all = len(reported) == found.total
            ids, carried = rows.fetch_ids(reported), dict(run.carried_at(0, reported, is_all))
            shown = replace(block, row=reported, ids=ids, carried=carried)
            if kept:
                histogram, score = found.histogram.reduce(run.job.team), run.settings.score_name
                findings = shown.columns(), found.total, [block.row], score, histogram, found.around
                write_report(run, kept, found.search, Findings(*findings))
            yield shown
        if removes:
            from dtolf_mpi.data.cleaning import write_cleaned  # it loads pyarrow

            removed = map(rows.numbering.reported, found.removed_rows())
            write_cleaned(run.selections[0].source, rows, removed, run.outputs["kept"])

    return found.total, blocks()


def list_scores(run: Run[Settings]) -> Iterator[tuple[Ints, list[Floats]]]:
    """This rank's rows of the input, and their (row, k) scores. Iterating is local."""

    def counted(block: tuple[int, list[Array]]) -> list[Array]:
        run.infinite += int(np.isinf(block[1][0].max(axis=1)).sum())
        return block[1]

    run.load_carried()
    blocks = map(counted, score_rows(run.datasets, run.settings))
    return run.datasets[0].every_row(blocks, [np.nan], run.settings.score_count)
