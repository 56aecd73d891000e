"""The public functions that rank or score rows."""

from __future__ import annotations  # so that help() shows the short names of types

from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dtolf_mpi.api.calls import labels_of, new_job
from dtolf_mpi.api.options import File, Options, Table
from dtolf_mpi.arguments import parse_top
from dtolf_mpi.arrays import Floats
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.results.columns import decoded
from dtolf_mpi.results.outliers import Outliers
from dtolf_mpi.runs.outliers import list_outliers, list_scores
from dtolf_mpi.runs.run import Run, require_same

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def top_outliers(
    points: Table,
    k: int | ArrayLike = 20,
    top: int | str = 100,
    comm: Intracomm | None = None,
    *,
    duplicates: str = "distinct",
    rank_by: str = "lof",
    explain: bool = False,
    report: File | None = None,
    **options: Unpack[Options],
) -> Outliers:
    """The `top` locations by Local Outlier Factor, exactly. With `comm`, it is collective.

    Args:
        points: a path or several; an array shaped (row, column); a table of pandas, polars, Arrow
            or astropy; or a series of vectors.
        k: the neighbours that define a density. With several, the largest score counts.
        top: how many to list, or a share of the rows such as "0.1%".
        comm: each rank passes its own rows, which are numbered in rank order, or all pass the same
            paths. Every rank gets the whole list.
        duplicates: "distinct" counts locations towards k; "count" counts rows, as textbooks do.
        rank_by: "k-distance" lists the most isolated locations instead.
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
    own = {"k": k, "duplicates": duplicates, "rank_by": rank_by, "report": report}
    with new_job(comm, options) as job:
        with job.team.collective_errors():
            length = parse_top(top)
        require_same(job.team, (length, explain))
        run = Run(job, {"points": points}, {**own, **options}, Settings)
        found = list_outliers(run, length, explain)
        run.finish()
    ids = {name: decoded(values) for name, values in found.ids.items()}
    return replace(found, ids=ids, index=labels_of(run, 0, points, found.row))


def lof_scores(
    points: Table,
    k: int | ArrayLike = 20,
    comm: Intracomm | None = None,
    *,
    reference: Table | None = None,
    duplicates: str = "distinct",
    **options: Unpack[Options],
) -> Floats:
    """The Local Outlier Factor of every row, exactly. With `comm`, it is collective.

    Args:
        points, k, comm, duplicates, options: as for `top_outliers`.
        reference: score each row among these rows alone, as a new point.

    Returns:
        One score a row, in row order, and NaN for a row that was dropped. With `comm`, those of
        this rank's own rows; or, for paths, of a run of rows that follows the previous rank's.

    Example:
        >>> lof_scores([0.0, 1.0, 2.0, 3.0], k=1).tolist()
        [1.0, 1.0, 1.0, 1.0]
    """
    sources = {"points": points} | ({} if reference is None else {"reference": reference})
    with new_job(comm, options) as job:
        run = Run(job, sources, {"k": k, "duplicates": duplicates, **options}, Settings)
        starts = run.datasets[0].input_starts
        job.budget.set_aside(8 * int(np.diff(starts).max()))
        start, stop = starts[job.team.rank : job.team.rank + 2]
        scores = np.empty(stop - start)
        for rows, (block,) in list_scores(run):
            scores[rows[0] - start : rows[-1] + 1 - start] = block.max(axis=1)
        run.finish()
    return scores
