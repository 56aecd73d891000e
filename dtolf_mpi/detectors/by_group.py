"""The rankings under --by: each group is ranked as a whole input, and the results are joined.

These are the functions of `rankings`, for inputs that may have keys. All of it is collective.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.detectors import rankings
from dtolf_mpi.detectors.results import AllScores, Listed, TopScores, Wanted
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.search.grouping import Bundle, Plan, for_bundles
from dtolf_mpi.search.planner import Search
from dtolf_mpi.search.row_values import InRowOrder
from dtolf_mpi.search.settings import Demand


class Scene(NamedTuple):
    """Some listed rows, in the job that scored them: the whole job, or that of a bundle."""

    inputs: Sequence[Dataset]
    settings: Settings
    search: Search | None  # if it was kept
    places: Ints  # in the list
    rows: Ints  # their numbers in the first of these inputs
    rows_of: Callable[[int, Ints], Ints]  # as that of a `Bundle`


def rank_outliers(
    inputs: Sequence[Dataset], settings: Settings, wanted: Wanted, keeps_search: bool = False
) -> tuple[Listed, Search | None]:
    if not inputs[0].keys:
        return rankings.rank_outliers(inputs, settings, wanted, keeps_search)
    top, columns = TopScores(inputs[0], wanted, settings), inputs[0].columns

    def rank(bundle: Bundle[Settings], levels: list[int]) -> None:
        # Ranks that work together must want the same, and their thresholds may differ.
        own = wanted if bundle.is_large else wanted._replace(least=top.threshold)
        listed, _ = rankings.rank_outliers(bundle.datasets, bundle.settings, own)
        top.keep(listed.histogram.counted)
        for found in listed.blocks:
            found = found[: 0 if bundle.datasets[0].job.team.rank else None]  # all ranks have it
            records = np.zeros(len(found), top.dtype)
            for name in ("key", "copies", "square", "density"):
                records[name] = found[name]
            records["row"] = bundle.rows_of(0, found["row"])
            records["lof_by_k"] = found["lof_by_k"][:, levels]
            records["coordinates"][:, :columns] = found["coordinates"][:, :columns]
            top.keep(records)

    _for_scored(inputs, settings, wanted.name, rank)
    with inputs[0].job.monitor.phase("reduce"):
        return top.reduce(), None


def score_rows(
    inputs: Sequence[Dataset], settings: Settings, with_states: bool = False
) -> InRowOrder:
    """Iterating is not collective. The rows of a group that gets no score have NaN."""
    if not inputs[0].keys:
        return rankings.score_rows(inputs, settings, with_states)
    results = AllScores(inputs[0], settings, with_states)

    def score(bundle: Bundle[Settings], levels: list[int]) -> None:
        count = bundle.settings.score_count
        starts = range(0, count * (3 if with_states else 1), count)
        columns = [start + level for start in starts for level in levels[-settings.score_count :]]
        blocks = rankings.score_rows(bundle.datasets, bundle.settings, with_states)
        with bundle.datasets[0].job.team.collective_errors():
            for first, (values,) in blocks:
                rows = bundle.numbers[0].take(np.arange(first, first + len(values)))
                results.keep((rows, values if count == 1 == len(columns) else values[:, columns]))

    def leave_out(bundle: Bundle[Settings]) -> None:
        for _, rows in bundle.numbers[0].numbered():
            results.keep((rows, np.full((len(rows), results.width), np.nan)))

    _for_scored(inputs, settings, "" if with_states else "scores", score, leave_out)
    with inputs[0].job.monitor.phase("reduce"):
        return results.reduce(PileRows(0, lambda: iter(())))


def revisit(
    inputs: Sequence[Dataset],
    settings: Settings,
    search: Search | None,
    listed: Ints,
    visit: Callable[[Scene], None],
) -> None:
    """Call `visit` with scenes that hold each listed row once. It drains nothing."""
    inputs = [rows.copy() for rows in inputs]
    if not inputs[0].keys:
        scene = Scene(inputs, settings, search, np.arange(len(listed)), listed, lambda _, r: r)
        return visit(scene)
    order = np.argsort(listed, kind="stable")

    def find(bundle: Bundle[Settings], _: list[int]) -> None:
        found = [np.empty((2, 0), np.int64)]
        for first, numbers in bundle.numbers[0].numbered():
            own = np.flatnonzero(np.isin(numbers, listed))
            found.append(
                np.array([order[listed.searchsorted(numbers[own], sorter=order)], first + own])
            )
        places, rows = np.hstack(bundle.datasets[0].job.team.allgather(np.hstack(found)))
        if len(rows):
            visit(Scene(bundle.datasets, bundle.settings, None, places, rows, bundle.rows_of))

    _for_scored(inputs, settings, "", find)


def _for_scored(
    inputs: Sequence[Dataset],
    settings: Settings,
    name: str,
    work: Callable[[Bundle[Settings], list[int]], None],
    leave_out: Callable[[Bundle[Settings]], None] = lambda _: None,
) -> None:
    """`work` gets a bundle with the k that its groups allow, and the level that serves each k."""
    job, has_k, unscored = inputs[0].job, bool(settings.each_k), []

    def start(bundle: Bundle[Settings]) -> None:
        if not bundle.k:
            unscored.append(0 if bundle.datasets[0].job.team.rank else bundle.groups)
            return leave_out(bundle)
        each_k = [min(k, bundle.k) for k in settings.each_k]
        own = replace(bundle.settings, k=each_k, smaller_k=()) if has_k else bundle.settings
        work(bundle._replace(settings=own), [own.each_k.index(k) for k in each_k] or [0])

    demand = settings.shortest_lists.demand if has_k else Demand(1)
    for_bundles(inputs, settings, Plan(name, demand, len(inputs) == 2, may_bundle=has_k), start)
    if (count := job.team.reduce(sum(unscored))) and name and not job.team.rank:
        where = " in the reference" if len(inputs) == 2 else ""
        message = f"{count:,} of the groups have fewer than 3 locations{where}, and get no score"
        logging.getLogger(__name__).warning(message)
