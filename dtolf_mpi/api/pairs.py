"""The public functions on close pairs: listing, grouping, matching and removing them."""

from __future__ import annotations  # so that help() shows the short names of types

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dtolf_mpi.api.calls import labels_of, new_job
from dtolf_mpi.api.options import File, Names, Options, Table
from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.io.memory import index_of
from dtolf_mpi.io.output import Block
from dtolf_mpi.io.tagged import joined
from dtolf_mpi.pairs.groups import GroupSettings, find_groups
from dtolf_mpi.pairs.joining import RadiusSettings
from dtolf_mpi.pairs.match import MatchSettings
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.results.columns import decoded
from dtolf_mpi.results.groups import Groups
from dtolf_mpi.results.pairs import Pairs
from dtolf_mpi.results.partners import Deduplicated, Matches
from dtolf_mpi.runs.groups import list_groups
from dtolf_mpi.runs.pairs import list_pairs
from dtolf_mpi.runs.partners import OwnTables, list_matches, list_removed
from dtolf_mpi.runs.run import Run, S

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_BYTES_A_RESULT = 64  # a row's blocks, and the arrays that they are joined into


def closest_pairs(
    points: Table,
    top: int | None = None,
    comm: Intracomm | None = None,
    *,
    against: Table | None = None,
    within: float | str | None = None,
    distinct: bool = False,
    by: Names | None = None,
    hashes: int | None = None,
    width: float | None = None,
    recall: float | None = None,
    seed: int | None = None,
    report: File | None = None,
    **options: Unpack[Options],
) -> Pairs:
    """The first `top` pairs by (distance, row_a, row_b). With `comm`, it is collective.

    Args:
        points, comm, report: as for `top_outliers`.
        top: 100 by default, or with `within` no limit.
        against: a second input. Each pair then has one row of `points` and one of it.
        within: list only the pairs up to this distance. On a sphere it may have a unit, as in
            "50m" or "1arcsec", and the distances are then in that unit.
        distinct: list each location by its first row only, and no pair at distance 0.
        by: one column or several. The rows that share their values are an input of their own, so
            no pair crosses from one such group to another.
        hashes, width: the signatures of "lsh"; by default 64, and chosen from the data.
        recall: a probability such as 0.99, under "euclidean" or "cosine". Many wide rows are then
            hashed first, and each true pair is found with at least that probability, whatever the
            data. Distances stay exact. By default, no pair is missed.
        seed: of the hashing of "lsh" or `recall`; by default 0.
        options: see `Options`. `metric` may also be "hamming" (the share of columns that differ),
            "bits" (the bits that differ between packed integers) or "lsh" (hamming between
            signatures).

    Returns:
        The pairs, nearest first. `groups()` joins them into connected groups.

    Example:
        >>> pairs = closest_pairs([0.0, 5.0, 0.5], top=1)
        >>> pairs.row_a.tolist(), pairs.row_b.tolist(), pairs.distance.tolist()
        ([0], [2], [0.5])
    """
    own = {"top": top, "within": within, "distinct": distinct, "by": by, "report": report}
    own |= {"hashes": hashes, "width": width, "recall": recall, "seed": seed}
    with new_job(comm, options) as job:
        run = Run(job, _sources(points, against), {**own, **options}, PairSettings)
        blocks = list(list_pairs(run, is_for_all=True)[1])
        run.finish()
    table = _as_one(blocks)
    row_a, row_b, distance = map(table.pop, ("row_a", "row_b", "distance"))
    return Pairs(
        row_a,
        row_b,
        distance,
        euclidean=table.pop("euclidean", None),
        width=run.settings.width,
        crossing=against is not None,
        unit=run.settings.metric.unit,
        ids=_decoded(table),
        index_a=labels_of(run, 0, points, row_a),
        index_b=labels_of(run, -1, points if against is None else against, row_b),
        recall=run.settings.recall,
    )


def connected_groups(
    points: Table,
    within: float | str,
    comm: Intracomm | None = None,
    *,
    against: Table | None = None,
    distinct: bool = False,
    by: Names | None = None,
    hashes: int | None = None,
    width: float | None = None,
    recall: float | None = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> Groups:
    """Friends-of-friends: the groups that close pairs link. With `comm`, it is collective.

    It gives what `closest_pairs(points, within=within).groups()` does, but holds no pair.

    Args:
        points, comm: as for `top_outliers`.
        within: the longest link, which may have a unit as in "50m".
        against, distinct, by, hashes, width, recall, seed, options: as for `closest_pairs`.

    Returns:
        Each `row` that is in a pair, by `group` and then by row. Every rank gets them all.

    Example:
        >>> found = connected_groups([0.0, 5.0, 0.5, 1.0], within=0.5)
        >>> found.row.tolist(), found.group.tolist(), found.size.tolist()
        ([0, 2, 3], [0, 0, 0], [3, 3, 3])
    """
    own = {"within": within, "distinct": distinct, "by": by}
    own |= {"hashes": hashes, "width": width, "recall": recall, "seed": seed}
    with new_job(comm, options) as job:
        run = Run(job, _sources(points, against), {**own, **options}, GroupSettings)
        run.load_carried()
        found = find_groups(run.datasets, run.settings)
        count, blocks = list_groups(run, found, is_for_all=True)
        job.budget.require(_BYTES_A_RESULT * count, "a result of so many rows")
        table = _as_one(list(blocks))
        run.finish()
    group, row, size = map(table.pop, ("group", "row", "size"))
    if against is None:
        index = labels_of(run, 0, points, row)
        return Groups(group, row, size, None, _decoded(table), index, run.settings.recall)
    inputs = table.pop("input")
    a, b = labels_of(run, 0, points, row[inputs == 0]), labels_of(run, 1, against, row[inputs == 1])
    order = np.argsort(np.argsort(inputs, kind="stable"))
    index = None if a is None or b is None else a.append(b).take(order)
    return Groups(group, row, size, inputs, _decoded(table), index, run.settings.recall)


def match(
    points: Table,
    against: Table,
    within: float | str,
    comm: Intracomm | None = None,
    *,
    one_to_one: bool = False,
    hashes: int | None = None,
    width: float | None = None,
    recall: float | None = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> Matches:
    """Each row's first row of `against` by (distance, row), if any. With `comm`, it is collective.

    Args:
        points, comm: as for `top_outliers`.
        against: the rows to find.
        within: the farthest match, which may have a unit as in "50m" or "1arcsec".
        one_to_one: use each row once. Pairs are taken by (distance, row_a, row_b) while both rows
            are free.
        hashes, width, recall, seed, options: as for `closest_pairs`. By default, all columns are
            carried.

    Returns:
        `row_b` and `distance` for every row of `points`: -1 and NaN where it has no match. With
        `comm`, they are those of this rank's rows, as in `lof_scores`.

    Example:
        >>> match([0.0, 1.0, 9.0], against=[0.25, 2.0], within=1).row_b.tolist()
        [0, 0, -1]
        >>> match([0.0, 1.0, 9.0], against=[0.25, 2.0], within=1, one_to_one=True).row_b.tolist()
        [0, 1, -1]
    """
    own: dict[str, Any] = {"within": within, "one_to_one": one_to_one}
    own |= {"hashes": hashes, "width": width, "recall": recall, "seed": seed}
    with new_job(comm, options) as job:
        run = Run(job, {"points": points, "against": against}, {**own, **options}, MatchSettings)
        table = _own_table(run, list_matches(run))
        run.finish()
    row_a, row_b, distance = (np.asarray(table.pop(n)) for n in ("row_a", "row_b", "distance"))
    labels = index_of(points), _own_labels(run, against, row_b[row_b >= 0])
    unit, ids = run.settings.metric.unit, _decoded(table)
    return Matches(row_a, row_b, distance, unit, ids, *labels, run.settings.recall)


def deduplicate(
    points: Table,
    within: float | str,
    comm: Intracomm | None = None,
    *,
    against: Table | None = None,
    kept: File | None = None,
    by: Names | None = None,
    hashes: int | None = None,
    width: float | None = None,
    recall: float | None = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> Deduplicated:
    """In row order, keep each row unless a kept row is near. With `comm`, it is collective.

    Args:
        points, comm: as for `top_outliers`.
        within: the farthest duplicate: 0 for copies only. It may have a unit as in "50m".
        against: remove exactly the rows that are near a row of this input instead.
        kept: a file for the input without the removed rows.
        by, hashes, width, recall, seed, options: as for `closest_pairs`.

    Returns:
        `kept`, a mask of the rows, and each removed `row` with the first `kept_row` that is near
        it. With `comm`, they are those of this rank's rows, as in `lof_scores`.

    Example:
        >>> found = deduplicate([0.0, 0.5, 1.0, 0.0], within=0.5)
        >>> found.kept.tolist(), found.row.tolist(), found.kept_row.tolist()
        ([True, False, True, False], [1, 3], [0, 0])
    """
    own = {"within": within, "kept": kept, "by": by}
    own |= {"hashes": hashes, "width": width, "recall": recall, "seed": seed}
    with new_job(comm, options) as job:
        run = Run(job, _sources(points, against), {**own, **options}, RadiusSettings)
        table = _own_table(run, list_removed(run))
        run.finish()
    row, kept_row, distance = map(table.pop, ("row", "kept_row", "distance"))
    start, stop = run.datasets[0].input_starts[job.team.rank : job.team.rank + 2]
    is_kept, index = np.ones(stop - start, np.bool_), index_of(points)
    is_kept[row - start] = False
    return Deduplicated(
        is_kept,
        row,
        kept_row,
        distance,
        unit=run.settings.metric.unit,
        ids=_decoded(table),
        index=None if index is None else index.take(row - start),
        kept_index=_own_labels(run, points if against is None else against, kept_row),
        recall=run.settings.recall,
    )


def _sources(points: Table, against: Table | None) -> dict[str, Table]:
    return {"points": points} | ({} if against is None else {"against": against})


def _as_one(blocks: Sequence[Block]) -> dict[str, Array]:
    return {name: joined([block[name] for block in blocks]) for name in blocks[0]}


def _decoded(table: Block) -> dict[str, Array]:
    return {name: decoded(values) for name, values in table.items()}


def _own_table(run: Run[S], found: OwnTables) -> dict[str, Array]:
    """Collective. This rank's whole result, which must fit the budget."""
    run.job.budget.require(_BYTES_A_RESULT * max(map(sum, found.sizes)), "a result of so many rows")
    return _as_one([block for _, block in found.tables.drain()])


def _own_labels(run: Run[S], source: Table, rows: Ints) -> Any:
    """Collective. As `labels_of` the last input, where each rank names its own rows."""
    team = run.job.team
    if not team.reduce(int(index_of(source) is not None)):
        return None
    by_rank = team.allgather(rows)
    labels = labels_of(run, -1, source, np.concatenate(by_rank))
    start = sum(map(len, by_rank[: team.rank]))
    return None if labels is None else labels[start : start + len(rows)]
