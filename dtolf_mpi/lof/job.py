"""From rows to scores, by either engine. Every function here is collective."""

from collections.abc import Iterator
from dataclasses import asdict

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.blocks.planning import Demand, choose_engine, may_use_blocks
from dtolf_mpi.kernels.scores import finish_scores
from dtolf_mpi.lof.by_blocks import block_footprint, score_by_blocks
from dtolf_mpi.lof.by_boxes import box_footprint, score_by_boxes
from dtolf_mpi.lof.results import AllScores, Ranking, Results
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.partition.starting import start_job
from dtolf_mpi.partition.vectors import as_vectors


def rank_outliers(rows: Rows, settings: Settings, top: int) -> Array:
    """The top list, on every rank."""
    ranking = Ranking(min(top, rows.total_rows), rows.columns, settings)
    rows.team.budget.set_aside(ranking.most_bytes)
    # Where rows are listed, any of a pile's first `top` may be.
    _run(rows, settings, ranking, travelling=ranking.length if settings.counts_rows else 1)
    with rows.team.monitor.phase("reduce"):
        records = ranking.share(rows.team).copy()
        if settings.metric == "cosine":  # users want their own values, and not the unit vectors
            records["coordinates"] = rows.in_row_order().fetch(records["row"]) + 0.0
        return records


def score_rows(rows: Rows, settings: Settings) -> Iterator[tuple[int, Floats]]:
    """The scores of this rank's rows in blocks, each after its first row. Iterating is local."""
    scores = AllScores(rows.team)
    pile_rows = _run(rows, settings, scores, travelling=1)
    with rows.team.monitor.phase("reduce"):
        return scores.in_row_order(rows.starts, pile_rows)


def _run(rows: Rows, settings: Settings, results: Results, travelling: int) -> PileRows:
    settings.require_more_than_k(rows.total_rows, "rows")
    is_wide = may_use_blocks(rows.columns, settings.engine)
    footprint = (block_footprint if is_wide else box_footprint)(rows, settings.k)
    top = results.length if isinstance(results, Ranking) else None
    job = {"command": "outliers" if top else "scores", "top": top} | asdict(settings)
    start_job([rows], footprint, finish_scores, job)
    rows.team.monitor.counts.update(eliminated=0, sent=0, pruned_by_cell=0, pruned_by_point=0)

    vectors, world = as_vectors(rows, settings.metric)
    projection = choose_engine([vectors], settings.engine, Demand(k=settings.k))
    if projection is None:
        return score_by_boxes(vectors, world, settings, results, travelling)
    return score_by_blocks(vectors.in_row_order(), projection, settings, results, travelling)
