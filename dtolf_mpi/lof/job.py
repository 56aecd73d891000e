"""From rows to scores, by either engine. Every function here is collective."""

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.blocks.planning import Demand, choose_engine
from dtolf_mpi.lof.by_blocks import score_by_blocks
from dtolf_mpi.lof.by_boxes import score_by_boxes
from dtolf_mpi.lof.results import AllScores, Ranking, Results
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.partition.share import Share
from dtolf_mpi.partition.shuffle import Homecoming
from dtolf_mpi.partition.vectors import as_vectors


def rank_outliers(share: Share, settings: Settings, top: int) -> Array:
    """The top list, on every rank."""
    ranking = Ranking(min(top, share.total_rows), share.columns, settings)
    # Where rows are listed, any of a pile's first `top` may be.
    _run(share, settings, ranking, travelling=ranking.length if settings.counts_rows else 1)
    with share.team.monitor.phase("reduce"):
        records = ranking.merge(share.team).copy()
        if settings.metric == "cosine":  # users want their own values, and not the unit vectors
            records["coordinates"] = share.fetch(records["row"]) + 0.0
        return records


def score_rows(share: Share, settings: Settings) -> Floats:
    """The scores of this rank's share of the rows."""
    scores = AllScores()
    homecoming = _run(share, settings, scores, travelling=1)
    with share.team.monitor.phase("reduce"):
        return homecoming.collect(share.team, scores.results)


def _run(share: Share, settings: Settings, results: Results, travelling: int) -> Homecoming:
    vectors, world = as_vectors(share, settings.metric)
    settings.require_more_than_k(share.total_rows, "rows")
    share.team.monitor.counts.update(eliminated=0, sent=0, pruned_by_cell=0, pruned_by_point=0)

    projection = choose_engine([vectors], settings.engine, Demand(k=settings.k))
    if projection is None:
        return score_by_boxes(vectors, world, settings, results, travelling)
    score_by_blocks(vectors, projection, settings, results)
    return Homecoming(share.starts, np.empty(0, np.int64), [])
