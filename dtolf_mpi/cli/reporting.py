"""`--report`: from a result to its page."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.cli.opening import Opened
from dtolf_mpi.io.drafts import whole
from dtolf_mpi.io.output import Block, as_cells
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.partition.geometry import Geometry
from dtolf_mpi.report.page import render
from dtolf_mpi.survey.drawing import draw

_MOST_COLUMNS = 30


def write_report(
    path: Path,
    title: str,
    parameters: Mapping[str, Any],
    table: Block,
    total: int,
    sources: Sequence[Opened],
    ends: Sequence[Ints],
    reaches: Floats | None,
    geometry: Geometry,
) -> None:
    """Collective. `table` and `ends` are the first of `total` results; see `draw`."""
    team = sources[0].rows.team
    picture, close_ups = draw([source.rows for source in sources], ends, reaches, geometry)
    stats = gather_stats(team)
    if team.rank == 0:
        close_ups = [replace(each, rows=sources[-1].reported(each.rows)) for each in close_ups]
        cells = {name: as_cells(table[name]) for name in list(table)[:_MOST_COLUMNS]}
        with whole(path) as draft:
            page = render(title, parameters, cells, total, picture, close_ups, stats)
            draft.write_text(page, encoding="utf-8", errors="replace")
