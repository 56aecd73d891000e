"""What each command of `dtolf` does. Every function that takes a team is collective."""

import logging
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

from dtolf_mpi import api
from dtolf_mpi.arguments import parse_top
from dtolf_mpi.arrays import Array
from dtolf_mpi.cli.opening import open_inputs
from dtolf_mpi.cli.table import print_table
from dtolf_mpi.cli.writing import write_blocks, write_store
from dtolf_mpi.io.output import HDF5_SUFFIXES, Block, write_json, write_table
from dtolf_mpi.lof.job import score_rows
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.pairs.groups import BYTES_A_ROW, Groups
from dtolf_mpi.pairs.job import find_pairs
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.storing import store_rows
from dtolf_mpi.version import __version__

_log = logging.getLogger(__name__)


def outliers(team: Team, arguments: Namespace) -> None:
    settings, top = _lof_settings(arguments), parse_top(arguments.top)
    (source,) = open_inputs(team, arguments, settings.metric == "euclidean")
    found = api.find_outliers(source.rows, settings, top)
    table = {"row": source.reported(found.row)}
    table |= {name: getattr(found, name) for name in ("lof", "k_distance", "copies")}
    with team.monitor.phase("write"):
        coordinates = dict(zip(source.column_names, found.coordinates.T, strict=True))
        table = _beside(table, source.fetch_ids(table["row"]) | coordinates)
        if team.rank == 0:
            _write(team, arguments, settings, [table], len(found))
    _finish(team, arguments)


def scores(team: Team, arguments: Namespace) -> None:
    settings = _lof_settings(arguments)
    (source,) = open_inputs(team, arguments, settings.metric == "euclidean")
    found = source.every_row(lof for _, lof in score_rows(source.rows, settings))
    is_numbered = arguments.output.suffix.lower() not in HDF5_SUFFIXES

    def own_blocks() -> Iterator[tuple[int, Block]]:
        for numbers, lof in found:
            table = {"row": numbers, "lof": lof} if is_numbered else {"lof": lof}
            yield int(numbers[0]), _beside(table, source.own_ids(numbers))

    with team.monitor.phase("write"):
        parameters, rows = _parameters(team, settings), source.total_rows
        write_blocks(team, arguments.output, source.owners(), own_blocks(), rows, parameters)
    _finish(team, arguments)


def pairs(team: Team, arguments: Namespace) -> None:
    names = "top", "within", "metric", "distinct", "hashes", "width", "seed", "engine"
    settings = PairSettings(**{name: getattr(arguments, name) for name in names})
    sources = open_inputs(team, arguments, settings.metric == "euclidean" and not arguments.against)
    count, blocks = find_pairs([source.rows for source in sources], settings)
    a, b, rows = sources[0], sources[-1], [source.total_rows for source in sources]
    if arguments.groups:
        team.budget.require(min(2 * count, sum(rows)) * BYTES_A_ROW, "--groups for so many pairs")
    groups = Groups(sum(rows[:-1])) if arguments.groups and team.rank == 0 else None

    def watched() -> Iterator[Block]:
        for block in blocks:
            row_a, row_b = a.reported(block["row_a"]), b.reported(block["row_b"])
            if groups:
                groups.add(row_a, row_b)
            ids = a.fetch_ids(row_a, "_a") | b.fetch_ids(row_b, "_b")
            yield _beside({**block, "row_a": row_a, "row_b": row_b}, ids)
            team.monitor.advance(len(row_a))

    with team.monitor.phase("write", count):
        if team.rank == 0:
            _write(team, arguments, settings, watched(), count)
        else:
            deque(watched(), maxlen=0)  # every rank takes part in making them
        if groups:
            if count == settings.top:
                _log.info(f"the groups join the top {count} pairs only; --within R finds them all")
            table = groups.table()
            write_table(arguments.groups, [table], len(table["row"]), _parameters(team, settings))
    _finish(team, arguments)


def partition(team: Team, arguments: Namespace) -> None:
    (source,) = open_inputs(team, arguments)
    parts = source.rows.in_row_order(), source.column_names, source.ids, source.id_name
    write = partial(store_rows, *parts, dropped=source.numbering.dropped)
    write_store(team, arguments.output, write)
    _finish(team, arguments)


def _beside(results: Block, carried: Block) -> dict[str, Array]:
    """An input's column that has the name of a result is renamed."""
    return {**results, **{"input_" * (name in results) + name: v for name, v in carried.items()}}


def _lof_settings(arguments: Namespace) -> Settings:
    return Settings(arguments.k, arguments.duplicates, arguments.metric, arguments.engine)


def _write(
    team: Team,
    arguments: Namespace,
    settings: Settings | PairSettings,
    blocks: Iterable[Block],
    rows: int,
) -> None:
    if arguments.output:
        write_table(arguments.output, blocks, rows, _parameters(team, settings))
    else:
        print_table(blocks)


def _parameters(team: Team, settings: Settings | PairSettings) -> dict[str, Any]:
    """What decides the result, and so nothing of how it was computed."""
    parameters = asdict(settings) | {
        "width": team.monitor.facts.get("width"),
        "version": __version__,
    }
    del parameters["engine"], parameters["partitions_per_rank"]
    return {
        name: str(value) if isinstance(value, int) and value >= 2**63 else value
        for name, value in parameters.items()
        if value is not None
    }


def _finish(team: Team, arguments: Namespace) -> None:
    facts = ", ".join(
        f"{name}: {value}"
        for name, value in team.monitor.facts.items()
        if not isinstance(value, list | dict)
    )
    _log.info(facts)
    if arguments.stats:
        stats = gather_stats(team)
        if team.rank == 0:
            write_json(arguments.stats, stats)
    team.checkpoint.discard()
