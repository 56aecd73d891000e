"""What each command of `dtolf` does. Every function that takes a team is collective."""

import logging
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from dtolf_mpi import api
from dtolf_mpi.arguments import parse_top
from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.cli.opening import Opened, open_inputs
from dtolf_mpi.cli.table import print_table
from dtolf_mpi.cli.writing import write_blocks, write_store
from dtolf_mpi.io.drafts import atomic_write
from dtolf_mpi.io.output import HDF5_SUFFIXES, Block, as_cells, write_json, write_table
from dtolf_mpi.lof.job import score_rows
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.pairs.groups import BYTES_A_ROW, Groups
from dtolf_mpi.pairs.job import find_pairs
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.geometry import Geometry
from dtolf_mpi.partition.share import Share
from dtolf_mpi.partition.storing import store_rows
from dtolf_mpi.results import beside, score_columns
from dtolf_mpi.version import __version__

_log = logging.getLogger(__name__)

G = TypeVar("G", bound=Geometry)

_REPORTED, _REPORTED_COLUMNS = 1000, 30
# What decides a result, and so nothing of how it was computed.
_PARAMETERS = (
    *("resolution", "scale", "periodic", "order", "k", "duplicates", "top", "within", "metric"),
    *("rank_by", "smaller_k", "distinct", "hashes", "width", "seed", "version"),
)


def outliers(team: Team, arguments: Namespace) -> None:
    settings, top = _settings(Settings, arguments), parse_top(arguments.top)
    (source,) = _open(team, arguments, settings)
    found = api.find_outliers(source.rows, settings, top, arguments.explain, source.reported)
    shown = replace(found, row=source.reported(found.row))
    table = shown.columns(source.fetch_ids(shown.row))
    if arguments.report:
        _report(arguments, settings, [source], table, len(found), [found.row], found.k_distance)
    with team.monitor.phase("write"):
        _write(team, arguments, settings, [table], len(found))
    _finish(team, arguments)


def scores(team: Team, arguments: Namespace) -> None:
    settings = _settings(Settings, arguments)
    source, *reference = _open(team, arguments, settings)
    blocks = score_rows(source.rows, settings, *(each.rows for each in reference))
    found = source.every_row((lof for _, lof in blocks), shape=(len(settings.each_k),))
    is_numbered = arguments.output.suffix.lower() not in HDF5_SUFFIXES

    def own_blocks() -> Iterator[tuple[int, Block]]:
        for numbers, lof in found:
            table = {"row": numbers} if is_numbered else {}
            table |= score_columns(dict(zip(settings.each_k, lof.T.copy(), strict=True)))
            yield int(numbers[0]), beside(table, source.own_ids(numbers))

    with team.monitor.phase("write"):
        parameters, rows = _parameters(team, settings), source.total_rows
        write_blocks(team, arguments.output, source.owners(), own_blocks(), rows, parameters)
    _finish(team, arguments)


def pairs(team: Team, arguments: Namespace) -> None:
    settings = _settings(PairSettings, arguments)
    sources = _open(team, arguments, settings)
    count, blocks = find_pairs([source.rows for source in sources], settings)
    rows, groups = [source.total_rows for source in sources], None
    if arguments.groups:
        team.budget.require(min(2 * count, sum(rows)) * BYTES_A_ROW, "--groups for so many pairs")
        groups = None if team.rank else Groups(first_b=sum(rows[:-1]))
    first = next(blocks)
    if arguments.report:
        ends = [first["row_a"], first["row_b"]]
        _report(arguments, settings, sources, _as_reported(first, sources), count, ends)

    def tables() -> Iterator[Block]:
        for block in chain([first], blocks):
            table = _as_reported(block, sources)
            if groups:
                groups.add(table["row_a"], table["row_b"])
            yield table
            team.monitor.advance(len(table["row_a"]))

    with team.monitor.phase("write", count):
        _write(team, arguments, settings, tables(), count)
        if groups:
            if count == settings.top:
                _log.info(f"the groups join the top {count} pairs only; --within R finds them all")
            table = groups.table()
            write_table(arguments.groups, [table], len(table["row"]), _parameters(team, settings))
    _finish(team, arguments)


def partition(team: Team, arguments: Namespace) -> None:
    (source,) = open_inputs(team, arguments)
    rows, names, dropped = source.rows.in_row_order(), source.column_names, source.numbering.dropped
    write = partial(store_rows, rows, names, source.ids, source.id_name, dropped=dropped)
    write_store(team, arguments.output, write)
    _finish(team, arguments)


def _settings(kind: type[G], arguments: Namespace) -> G:
    given = vars(arguments)
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})


def _open(team: Team, arguments: Namespace, settings: Geometry) -> list[Opened]:
    """Also settles what depends on the columns."""
    given = vars(arguments)
    is_alone = not given.get("against") and not given.get("reference")
    sources = open_inputs(team, arguments, keeps_boxes=is_alone and settings.uses_vectors)
    settings.adopt(*(source.column_names for source in sources))
    team.monitor.facts["metric"] = settings.metric
    for source in sources:
        if not settings.keeps_values:
            source.rows = source.rows.in_row_order()
        if isinstance(source.rows, Share):
            source.rows.is_kept = bool(given.get("report"))
    return sources


def _as_reported(pairs: Block, sources: list[Opened]) -> Block:
    """Collective. In the inputs' own row numbers, and with their ids."""
    a, b = sources[0], sources[-1]
    row_a, row_b = a.reported(pairs["row_a"]), b.reported(pairs["row_b"])
    ids = a.fetch_ids(row_a, "_a") | b.fetch_ids(row_b, "_b")
    return beside({**pairs, "row_a": row_a, "row_b": row_b}, ids)


def _report(
    arguments: Namespace,
    settings: Geometry,
    sources: list[Opened],
    table: Block,
    total: int,
    ends: list[Ints],
    reaches: Floats | None = None,
) -> None:
    """Before the table, whose reader may stop the job. `ends` and `reaches` are for `draw`."""
    from dtolf_mpi.report.page import render
    from dtolf_mpi.survey.drawing import draw

    team, ends = sources[0].rows.team, [rows[:_REPORTED] for rows in ends]
    picture, close_ups = draw([source.rows for source in sources], ends, reaches, settings)
    stats = gather_stats(team)
    if team.rank == 0:
        close_ups = [replace(each, rows=sources[-1].reported(each.rows)) for each in close_ups]
        names = list(table)[:_REPORTED_COLUMNS]
        cells = {name: as_cells(table[name][:_REPORTED]) for name in names}
        first, *others = arguments.inputs
        title = f"{'Outliers' if len(ends) == 1 else 'Closest pairs'} of {first.name}"
        if others:
            title += f" and {len(others)} more"
        page = render(title, _parameters(team, settings), cells, total, picture, close_ups, stats)
        with atomic_write(arguments.report) as draft:
            draft.write_text(page, encoding="utf-8")


def _write(
    team: Team, arguments: Namespace, settings: Geometry, blocks: Iterable[Block], rows: int
) -> None:
    if team.rank:
        deque(blocks, maxlen=0)  # every rank may have a part in making them
    elif arguments.output:
        write_table(arguments.output, blocks, rows, _parameters(team, settings))
    else:
        print_table(blocks)


def _parameters(team: Team, settings: Geometry) -> dict[str, Any]:
    known = vars(settings) | {"width": team.monitor.facts.get("width"), "version": __version__}
    return {
        name: str(value) if isinstance(value, int) and value >= 2**63 else value  # beyond HDF5
        for name in _PARAMETERS
        if (value := known.get(name)) not in (None, ())
    }


def _finish(team: Team, arguments: Namespace) -> None:
    facts = team.monitor.facts
    plain = (name for name in facts if not isinstance(facts[name], list | dict))
    _log.info(", ".join(f"{name}: {facts[name]}" for name in plain))
    if arguments.stats:
        stats = gather_stats(team)
        if team.rank == 0:
            write_json(arguments.stats, stats)
    team.checkpoint.discard()
