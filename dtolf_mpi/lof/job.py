"""From rows to scores, by either engine. Every function here is collective."""

from dataclasses import asdict
from typing import Any

from dtolf_mpi.arrays import Array, common_dtype
from dtolf_mpi.blocks.filters import Filter
from dtolf_mpi.blocks.planning import Demand, choose_engine, may_use_blocks
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.vectors import Vectors, as_vectors, measure, note_a_dominant_column
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.scores import finish_scores
from dtolf_mpi.lof.by_blocks import block_footprint, score_by_blocks
from dtolf_mpi.lof.by_boxes import box_footprint, score_by_boxes
from dtolf_mpi.lof.new_rows import reference_footprint, score_against
from dtolf_mpi.lof.results import AllScores, AllValues, Blocks, Ranking, Results
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.partition.starting import start_job


def rank_outliers(rows: Dataset, settings: Settings, top: int) -> Array:
    """The top list, on every rank. Like the other jobs here, it may drain `rows`."""
    ranking = Ranking(
        min(top, rows.total_rows), settings.metric.vector_columns(rows.columns), settings
    )
    rows.job.budget.set_aside(ranking.most_bytes)
    vectors = _start(rows, settings, {"command": "outliers", "top": ranking.length})
    # Where rows are listed, any of a pile's first `top` may be.
    max_copies_sent = ranking.length if settings.counts_rows else 1
    _search(vectors, _plan(vectors, settings), settings, ranking, max_copies_sent)
    with rows.job.monitor.phase("reduce"):
        records = ranking.sync_threshold(rows.job).copy()
        if not settings.metric.keeps_values:  # users want their own values
            own = rows.in_row_order().fetch(records["row"]) + 0.0
            records["coordinates"][:, : rows.columns] = own
        return records


def score_rows(rows: Dataset, settings: Settings, reference: Dataset | None = None) -> Blocks:
    """The scores of this rank's rows, with a column for each k. Iterating is local.

    With a `reference`, each row is scored among those rows alone, which also decide any scaling.
    """
    if reference:
        return _score_new_rows(rows, reference, settings)
    vectors = _start(rows, settings, {"command": "scores"})
    results = AllScores(rows.job, len(settings.each_k))
    return _in_row_order(vectors, _plan(vectors, settings), settings, results)


def learn_reference(
    rows: Dataset, settings: Settings, later_bytes: int = 0
) -> tuple[Vectors, Filter | None, Blocks]:
    """The rows as vectors, their filter if blocks suit them, and `AllValues` of this rank's.

    Iterating is local.
    """
    vectors = _start(rows.in_row_order(), settings, {"command": "reference"})
    rows.job.budget.require(later_bytes, "scoring new rows")
    kept = vectors._replace(inputs=[vectors.inputs[0].copy()])
    filter, results = _plan(vectors, settings), AllValues(rows.job, AllValues.width(settings))
    return kept, filter, _in_row_order(vectors, filter, settings, results)


def _score_new_rows(new: Dataset, old: Dataset, settings: Settings) -> Blocks:
    if new.columns != old.columns:
        raise InputError(f"the input has {new.columns} columns, but the reference {old.columns}")
    new = new.in_row_order()
    measure(new)  # bad values are refused before the long part
    needed = reference_footprint(new, settings).least_bytes(new.total_rows + old.total_rows)
    vectors, filter, known = learn_reference(old, settings, needed)
    queries = as_vectors([new], settings.metric, vectors.scaling).inputs[0]
    reference = vectors.inputs[0]
    queries.dtype = reference.dtype = common_dtype([queries.dtype, reference.dtype])
    return score_against(queries, reference, known, filter, settings)


def _start(rows: Dataset, settings: Settings, identity: dict[str, Any]) -> Vectors:
    """Refuse a job that cannot be done, and turn its rows into points."""
    settings.require_more_than_k(rows.total_rows, "rows")
    is_wide = may_use_blocks(rows, settings)
    footprint = (block_footprint if is_wide else box_footprint)(rows, settings)
    start_job([rows], footprint, finish_scores, identity | asdict(settings))
    rows.job.monitor.counts.update(eliminated=0, sent=0, pruned_by_cell=0, pruned_by_point=0)
    vectors = as_vectors([rows], settings.metric)
    note_a_dominant_column(vectors.world, settings.metric, rows.names)
    return vectors


def _plan(vectors: Vectors, settings: Settings) -> Filter | None:
    return choose_engine(vectors.inputs, settings, Demand(k=settings.k))


def _search(
    vectors: Vectors,
    filter: Filter | None,
    settings: Settings,
    results: Results,
    max_copies_sent: int,
) -> PileRows:
    """Steps 1 to 4, which hand the scores to `results`. Step 5, the reduction, is the caller's."""
    (rows,) = vectors.inputs
    if filter is None:
        return score_by_boxes(rows, vectors.world, settings, results, max_copies_sent)
    return score_by_blocks(rows.in_row_order(), filter, settings, results, max_copies_sent)


def _in_row_order(
    vectors: Vectors, filter: Filter | None, settings: Settings, results: AllScores
) -> Blocks:
    (rows,) = vectors.inputs
    pile_rows = _search(vectors, filter, settings, results, max_copies_sent=1)
    with rows.job.monitor.phase("reduce"):
        return results.in_row_order(rows.starts, pile_rows)
