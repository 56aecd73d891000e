"""Runs that rank or score rows. All of it is collective."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from dtolf_mpi.arrays import Array, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.detectors.lof.scores import rank_outliers, score_rows
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.report.explanation import explain as explain_outliers
from dtolf_mpi.results.outliers import Outliers
from dtolf_mpi.runs.report import Findings, rows_for_report, write_report
from dtolf_mpi.runs.run import Run, warn
from dtolf_mpi.search.planner import Search


def list_outliers(run: Run[Settings], top: int | Fraction, explain: bool) -> Outliers:
    (rows,), kept = run.datasets, rows_for_report(run)
    found, search = find_outliers(rows, run.settings, top, explain, keeps_search=bool(kept))
    run.infinite = 0 if run.job.team.rank else int(np.isinf(found.lof).sum())
    reported = rows.numbering.reported(found.row)
    shown = replace(found, row=reported, ids=rows.fetch_ids(reported))
    write_report(run, kept, search, Findings(shown.columns(), len(found), [found.row], "lof"))
    return shown


def list_scores(run: Run[Settings]) -> Iterator[tuple[Ints, list[Array]]]:
    """This rank's rows of the input, and their (row, k) scores. Iterating is local."""
    rows, *reference = run.datasets

    def counted(block: tuple[int, list[Array]]) -> list[Array]:
        run.infinite += int(np.isinf(block[1][0].max(axis=1)).sum())
        return block[1]

    blocks = map(counted, score_rows(rows, run.settings, *reference))
    return rows.every_row(blocks, [np.nan], len(run.settings.each_k))


def find_outliers(
    rows: Dataset,
    settings: Settings,
    top: int | Fraction,
    explain: bool = False,
    keeps_search: bool = False,
) -> tuple[Outliers, Search | None]:
    """In the job's own row numbers. It may drain `rows`, but can keep their search for a report."""
    kept = rows.copy() if explain else None
    length = top if isinstance(top, int) else math.ceil(top * rows.total_rows)
    records, search = rank_outliers(rows, settings, length, keeps_search or explain)
    if len(records) > length:
        last, left_out = rows.numbering.reported(records["row"][-2:])
        tie = f"row {left_out} has the same score as row {last}, and is left out"
        warn(rows.job, f"the list ends inside a tie: {tie}")
        records = records[:length]
    found = Outliers(
        row=records["row"].copy(),
        lof=records["lof_by_k"].max(axis=1),
        k_distance=settings.metric.distance_of(records["square"].copy()),
        copies=records["copies"].copy(),
        coordinates=as_floats(records["coordinates"][:, : rows.columns]) + 0.0,  # -0.0 is 0.0
        column_names=rows.names,
        lof_by_k=dict(zip(settings.each_k, records["lof_by_k"].T.copy(), strict=True)),
        explanation=explain_outliers(kept, search, records, settings) if kept and search else {},
    )
    return found, search
