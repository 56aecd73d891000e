"""The way into every ranking: its top list, or every score. All of it is collective.

`inputs` is one dataset, or the rows to score and then a reference, which also decides any scaling.
They may be drained. With the keys of --by, `by_group` calls these functions for each bundle.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from dtolf_mpi.arrays import Array
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.vectors import as_vectors, measure
from dtolf_mpi.detectors.distances import distance_demand, run_distances
from dtolf_mpi.detectors.global_distance import global_distances
from dtolf_mpi.detectors.global_list import list_top_rows
from dtolf_mpi.detectors.lof.new_rows import score_new_rows
from dtolf_mpi.detectors.lof.pipeline import run_lof
from dtolf_mpi.detectors.results import AllScores, Listed, Results, TopScores, Wanted
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.first_rows import fill_tables
from dtolf_mpi.kernels.scores import finish_scores
from dtolf_mpi.search.boxes.engine import Boxes
from dtolf_mpi.search.planner import Client, Search, free_originals, start_search, use_one_dtype
from dtolf_mpi.search.row_values import InRowOrder
from dtolf_mpi.spill.spill_dict import SpillDict


def rank_outliers(
    inputs: Sequence[Dataset], settings: Settings, wanted: Wanted, keeps_search: bool = False
) -> tuple[Listed, Search | None]:
    """The top list; and the search, if there is one and it is to be kept."""
    rows, top = inputs[0], TopScores(inputs[0], wanted, settings)
    if settings.rank_by == "global-distance":
        inputs = [rows := rows.in_row_order(), *inputs[1:]]
        return list_top_rows(rows, global_distances(inputs).blocks, top), None
    search = start_ranking(inputs, settings, wanted.name)
    kept = search.copy() if keeps_search else None
    listed: Listed = _run(search, settings, top)
    if search.inputs[0] is not rows:
        listed = listed._replace(blocks=_with_own_values(listed.blocks, rows.in_row_order()))
    return listed, kept


def score_rows(
    inputs: Sequence[Dataset], settings: Settings, with_states: bool = False
) -> InRowOrder:
    """This rank's rows, with the values that `AllScores` gives. Iterating is not collective."""
    if settings.rank_by == "global-distance":
        return _global_scores(inputs)
    search = start_ranking(inputs, settings, "scores")
    free_originals(inputs, search.inputs)
    return _run(search, settings, AllScores(inputs[0], settings, with_states))


def start_ranking(inputs: Sequence[Dataset], settings: Settings, name: str) -> Search:
    """Refuse a job that cannot be done, and make the points of all inputs."""
    rows, targets = inputs[0], inputs[-1]
    if rows.columns != targets.columns:
        raise InputError(
            f"the input has {rows.columns} columns, but the reference {targets.columns}"
        )
    settings.require_more_than_k(
        targets.total_rows, "rows", "input" if rows is targets else "reference"
    )
    demand, kernel = settings.shortest_lists.demand, finish_scores
    if settings.rank_by != "lof":
        demand, kernel = distance_demand(settings), fill_tables  # type: ignore[assignment]
    if len(inputs) == 1:
        return start_search(inputs, settings, demand, Client(name, kernel))
    measure(rows := rows.in_row_order())
    search = start_search([targets.in_row_order()], settings, demand, Client("reference", kernel))
    both = as_vectors([rows], settings.metric, like=search.vectors).inputs + search.inputs
    use_one_dtype(both)
    return search.among(both)


def _run(search: Search, settings: Settings, results: Results) -> Any:
    is_alone = len(search.inputs) == 1
    if settings.rank_by == "lof":
        return (run_lof if is_alone else score_new_rows)(search, settings, results)
    # On boxes, only the five steps save their work, and they can rank by k-distance too.
    is_top_list = is_alone and isinstance(results, TopScores) and isinstance(search.engine, Boxes)
    saves = (
        is_top_list and settings.rank_by == "k-distance" and search.inputs[0].job.checkpoint.folder
    )
    return (run_lof if saves else run_distances)(search, settings, results)


def _global_scores(inputs: Sequence[Dataset]) -> InRowOrder:
    """All are found before any is written, since a writer takes the ranks' blocks in turn."""
    job, blocks = inputs[0].job, global_distances(inputs).blocks
    waiting = SpillDict[int, Array](job.budget)
    with job.monitor.phase("local"), job.team.collective_errors():
        waiting.update(blocks)
    return ((first, [scores[:, None]]) for first, scores in waiting.drain())


def _with_own_values(blocks: Iterator[Array], rows: Dataset) -> Iterator[Array]:
    """Users want to see their own values, and not the points that were searched."""
    for records in blocks:
        records["coordinates"][:, : rows.columns] = rows.fetch(records["row"])
        yield records
