"""The public functions that rank or score rows."""

from __future__ import annotations  # so that help() shows the short names of types

from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dtolf_mpi.api.calls import labels_of, new_job
from dtolf_mpi.api.options import File, Names, Options, Table
from dtolf_mpi.arguments import parse_top
from dtolf_mpi.arrays import Floats
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.results.columns import decoded
from dtolf_mpi.results.outliers import Outliers
from dtolf_mpi.runs.outliers import list_outliers, list_scores, ranking_options
from dtolf_mpi.runs.run import Run, require_same

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def top_outliers(
    points: Table,
    k: int | ArrayLike | None = None,
    top: int | str | None = None,
    comm: Intracomm | None = None,
    *,
    rank_by: str = "lof",
    above: float | None = None,
    by: Names | None = None,
    reference: Table | None = None,
    duplicates: str = "distinct",
    kept: File | None = None,
    explain: bool = False,
    report: File | None = None,
    **options: Unpack[Options],
) -> Outliers:
    """The `top` locations by an outlier score, exactly. With `comm`, it is collective.

    Args:
        points: a path or several; an array shaped (row, column); a table of pandas, polars, Arrow
            or astropy; or a series of vectors.
        k: the neighbours, 20 by default. With several, the largest score counts.
        top: how many to list, or a share such as "0.1%"; by default 100, or with `above` all.
        comm: each rank passes its own rows, which are numbered in rank order, or all pass the same
            paths. Every rank gets the whole list.
        rank_by: "lof", the Local Outlier Factor; "k-distance" or "mean-distance", to the k
            neighbours; or "global-distance", from the bulk of a table. See docs/choosing.md.
        above: list only those that score above this.
        by: one column or several. The rows that share their values are an input of their own.
        reference: score each row among these rows alone, as a new point.
        duplicates: "distinct" counts locations towards k; "count" counts rows, as textbooks do.
        kept: a file for the input without the listed rows and their copies.
        explain: also find each outlier's neighbours, and the columns that set it apart.
        report: an .html file for an offline page of the results.
        options: see `Options`.

    Returns:
        The list, best first. `to_pandas()` gives it as the command's table.

    Raises:
        InputError: on every rank, for a bad argument or value, or where the input leaves a doubt.

    Example:
        >>> top_outliers([0.0, 0.1, 0.2, 0.3, 9.0], k=2, top=1).row.tolist()
        [4]
    """
    own = {"k": k, "top": top, "rank_by": rank_by, "above": above, "by": by, "kept": kept}
    own |= {"duplicates": duplicates, "report": report}
    with new_job(comm, options) as job:
        with job.team.collective_errors():
            length = None if top is None else parse_top(top)
            given = ranking_options({**own, **options}, lists=True)
        require_same(job.team, (length, explain))
        run = Run(job, _sources(points, reference), given, Settings)
        (found,) = list_outliers(run, length, explain, is_whole=True)[1]
        run.finish()
    ids, carried = ({n: decoded(own[n]) for n in own} for own in (found.ids, found.carried))
    return replace(found, ids=ids, carried=carried, index=labels_of(run, 0, points, found.row))


def outlier_scores(
    points: Table,
    k: int | ArrayLike | None = None,
    comm: Intracomm | None = None,
    *,
    rank_by: str = "lof",
    by: Names | None = None,
    reference: Table | None = None,
    duplicates: str = "distinct",
    **options: Unpack[Options],
) -> Floats:
    """An outlier score for every row, exactly. With `comm`, it is collective.

    Args:
        points, k, comm, rank_by, by, reference, duplicates, options: as for `top_outliers`.

    Returns:
        One score a row, in row order; NaN for a row that was dropped, or whose group is too small.
        With `comm`, those of this rank's own rows; or, for paths, of a run of rows that follows the
        previous rank's.

    Example:
        >>> outlier_scores([0.0, 1.0, 2.0, 9.0], k=2, rank_by="mean-distance").tolist()
        [1.5, 1.0, 1.5, 7.5]
    """
    own = {"k": k, "rank_by": rank_by, "by": by, "duplicates": duplicates}
    with new_job(comm, options) as job:
        with job.team.collective_errors():
            given = ranking_options({**own, **options}, lists=False)
        run = Run(job, _sources(points, reference), given, Settings)
        starts = run.datasets[0].input_starts
        job.budget.set_aside(8 * int(np.diff(starts).max()))
        start, stop = starts[job.team.rank : job.team.rank + 2]
        scores, blocks = np.empty(stop - start), list_scores(run)
        with job.team.collective_errors():
            for rows, (block,) in blocks:
                scores[rows[0] - start : rows[-1] + 1 - start] = block.max(axis=1)
        run.finish()
    return scores


def lof_scores(
    points: Table,
    k: int | ArrayLike = 20,
    comm: Intracomm | None = None,
    *,
    by: Names | None = None,
    reference: Table | None = None,
    duplicates: str = "distinct",
    **options: Unpack[Options],
) -> Floats:
    """The Local Outlier Factor of every row, exactly. With `comm`, it is collective.

    Args:
        points, k, comm, by, reference, duplicates, options: as for `top_outliers`.

    Returns:
        As `outlier_scores` does.

    Example:
        >>> lof_scores([0.0, 1.0, 2.0, 3.0], k=1).tolist()
        [1.0, 1.0, 1.0, 1.0]
    """
    return outlier_scores(
        points, k, comm, rank_by="lof", by=by, reference=reference, duplicates=duplicates, **options
    )


def _sources(points: Table, reference: Table | None) -> dict[str, Table]:
    return {"points": points} | ({} if reference is None else {"reference": reference})
