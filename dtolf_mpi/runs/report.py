"""The report of a run."""

from dataclasses import replace
from typing import NamedTuple

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.io.drafts import atomic_write
from dtolf_mpi.io.output import Block, as_cells
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.report.around import Around
from dtolf_mpi.runs.run import Run, S
from dtolf_mpi.search.planner import Search

REPORTED, _REPORTED_COLUMNS = 1000, 30


class Findings(NamedTuple):
    """What a run found, for its report."""

    table: Block  # the results as the command writes them, which may be more than `REPORTED`
    total: int
    ends: list[Ints]  # [outliers] or [row_a, row_b], in the job's own row numbers
    score: str  # the column of `table` that ranks
    # Of all rows' scores: the ascending lower edges of the bins that hold any, and their counts.
    # A bin is the floats that share their top 20 bits.
    histogram: tuple[Floats, Ints] | None = None
    around: list[Around] | None = None  # for each of the first `REPORTED` outliers


def rows_for_report(run: Run[S]) -> list[Dataset]:
    """The rows for a report, which comes after the job has drained them."""
    return [rows.copy() for rows in run.datasets if "report" in run.outputs]


def write_report(
    run: Run[S], kept: list[Dataset], search: Search | None, findings: Findings
) -> None:
    """Write any report. It comes before the table, since a closed pipe would end the job."""
    if not kept:
        return
    from dtolf_mpi.report.page import render
    from dtolf_mpi.report.picture import draw

    table, total, reaches = findings.table, findings.total, findings.table.get("k_distance")
    ends = [rows[:REPORTED] for rows in findings.ends]
    picture, close_ups = draw(kept, search, ends, reaches, run.settings.metric)
    stats, reported = gather_stats(run.job), kept[-1].numbering.reported
    with run.job.team.collective_errors():
        if run.job.team.rank == 0:
            close_ups = [replace(each, rows=reported(each.rows)) for each in close_ups]
            cells = {n: as_cells(table[n][:REPORTED]) for n in list(table)[:_REPORTED_COLUMNS]}
            title = f"{'Outliers' if len(ends) == 1 else 'Closest pairs'} of {run.title}"
            page = render(title, run.parameters(), cells, total, picture, close_ups, stats)
            with atomic_write(run.outputs["report"]) as draft:
                draft.write_text(page, encoding="utf-8")
