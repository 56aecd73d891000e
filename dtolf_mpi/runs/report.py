"""The report of a run. All of it is collective."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Ints, with_nan
from dtolf_mpi.data.dataset import Dataset, values_of
from dtolf_mpi.io.drafts import atomic_write
from dtolf_mpi.io.output import Block
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.report.around import Around
from dtolf_mpi.report.coasts import require_coasts
from dtolf_mpi.report.columns import as_text
from dtolf_mpi.report.picture import Picture, draw
from dtolf_mpi.report.records import Records, describe_table, telling_columns
from dtolf_mpi.report.scores import describe_scores, histogram_of
from dtolf_mpi.report.summary import Input, describe_run, describe_score, group_keys
from dtolf_mpi.report.wording import and_list
from dtolf_mpi.report.work import describe_work
from dtolf_mpi.runs.run import Run, S
from dtolf_mpi.search.planner import Search

REPORTED = 1000
_BEST, _COMPARED = 100, 3  # so many outliers are shown beside so many rows, and the rest beside one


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
    if "report" not in run.outputs:
        return []
    if run.settings.metric.name == "haversine":
        with run.job.team.collective_errors():
            require_coasts()
    return [rows.copy() for rows in run.datasets]


def write_report(
    run: Run[S], kept: list[Dataset], search: Search | None, findings: Findings
) -> None:
    """Write any report. It comes before the table, since a closed pipe would end the job."""
    if not kept:
        return
    from dtolf_mpi.report.page import render

    job, metric = run.job, run.settings.metric
    ends = [rows[:REPORTED] for rows in findings.ends]
    is_by_column = bool(metric.scale) or findings.score == "global_distance"
    with job.aside("report"):
        picture = draw(kept, search, ends, findings.around, metric, is_by_column)
        parts, compared = _fetch_compared(run, kept, ends, picture)
    stats = gather_stats(job)
    with job.team.collective_errors():
        if job.team.rank:
            return
        results = {findings.score: findings.table[findings.score][:REPORTED]}
        copies = findings.table.get("copies") if len(ends) == 1 else None
        if copies is not None and (copies > 1).any():
            results["copies"] = copies[:REPORTED]
        keys = group_keys(run.parameters())
        content = {
            **_describe_findings(run, kept, findings, results),
            "table": describe_table(parts, compared, results, picture, kept[0].names, keys),
            "work": describe_work(stats) if len(stats["ranks"]) > 1 else None,
        }
        title = f"{'Outliers' if len(ends) == 1 else 'Closest pairs'} of {run.title}"
        with atomic_write(run.outputs["report"]) as draft:
            draft.write_text(render(title, content, picture), encoding="utf-8")


def _fetch_compared(
    run: Run[S], kept: list[Dataset], ends: list[Ints], picture: Picture
) -> tuple[list[Records], list[list[int]]]:
    """Return the records of the results and their partners, and which ones each result has."""
    partners: Sequence[Ints] = list(ends[-1][:, None])
    if len(ends) == 1:
        partners = [
            each.rows[: _COMPARED if place < _BEST else 1]
            for place, each in enumerate(picture.around)
        ]
    starts = np.cumsum([len(partners), *map(len, partners)]).tolist()
    compared = [[result, *range(*span)] for result, span in enumerate(pairwise(starts))]
    others = np.concatenate([ends[0][:0], *partners])
    wanted = [ends[0], others] if len(kept) > 1 else [np.concatenate([ends[0], others])]
    columns, parts = telling_columns(picture, kept[0].columns), []
    for side, (rows, numbers) in enumerate(zip(kept, wanted, strict=True)):
        reported = rows.numbering.reported(numbers)
        own, shown = run.datasets[side], run.selections[side].source.shown_ids
        asked = reported[:0] if run.job.team.rank else reported
        held = {name: own.ids[name] for name in shown} | own.keys
        ids = {name: column.fetch(asked) for name, column in held.items()}
        is_reference = side == 1 and len(ends) == 1  # which carries no columns
        carried = {} if is_reference else run.carried_at(side, reported)
        values = values_of(rows, numbers) if columns else np.empty(0)
        named = {kept[0].names[column]: values[:, column] for column in columns}
        parts.append(Records(reported, ids, named, carried))
    return parts, compared


def _describe_findings(
    run: Run[S], kept: list[Dataset], findings: Findings, results: Block
) -> dict[str, Any]:
    """Not collective. What opens the page: the facts, the meaning of the score, its histogram."""
    parameters, metric, score = run.parameters(), run.settings.metric, findings.score
    files = and_list([path.name for path in run.selections[-1].source.paths], most=2)
    inputs = [
        Input(title, rows.total_rows, len(rows.numbering.dropped), rows.names)
        for rows, title in zip(kept, (run.title, files or "the second input"), strict=False)
    ]
    listed = with_nan(results[score])
    # Under the rule "count", each copy is listed by itself.
    stands_for_copies = "copies" in results and parameters.get("duplicates") != "count"
    weights = results["copies"] if stands_for_copies else np.ones(len(listed), np.int64)
    histogram = findings.histogram or histogram_of(listed, weights)
    unscored = kept[0].total_rows - int(histogram[1].sum()) if findings.histogram else 0
    left_out = run.job.monitor.facts["left_out"]
    return {
        "pairs": len(findings.ends) == 2,
        "hasReference": len(kept) > 1,
        "total": int(findings.total),
        "facts": describe_run(
            inputs, left_out, metric, parameters, score, findings.total, unscored
        ),
        "meaning": describe_score(score, parameters, len(kept) > 1, stands_for_copies),
        "scores": {
            **describe_scores(histogram, listed, weights),
            "name": score,
            "unit": metric.unit_name if metric.is_spherical and score != "lof" else "",
            "suffix": metric.unit or "",
            "isCut": findings.total == parameters.get("top"),
            "given": parameters.get("within" if score == "distance" else "above"),
        },
        "settings": [
            f"{name} {as_text(value)}" for name, value in parameters.items() if value is not False
        ],
    }
