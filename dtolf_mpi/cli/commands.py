"""What each command of `dtolf` does. Every function that takes a team is collective."""

import logging
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from dtolf_mpi import __version__, api
from dtolf_mpi.arguments import parse_top
from dtolf_mpi.cli.table import print_table
from dtolf_mpi.io.hdf5 import Hdf5Source
from dtolf_mpi.io.output import HDF5_SUFFIXES, Block, check_outputs, write_json, write_table
from dtolf_mpi.io.source import block_rows
from dtolf_mpi.lof.job import score_rows
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.pairs.groups import Groups
from dtolf_mpi.pairs.job import find_pairs
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.parallel.stream import stream_to_root
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.share import read_slice

_log = logging.getLogger(__name__)


def outliers(team: Team, arguments: Namespace) -> None:
    settings, top = _lof_settings(arguments), parse_top(arguments.top)
    (source,) = _open(team, arguments)
    found = api.find_outliers(read_slice(team, source), settings, top)
    table = {name: getattr(found, name) for name in ("row", "lof", "k_distance", "copies")}
    table |= zip(source.column_names, found.coordinates.T, strict=True)
    with team.monitor.phase("write"):
        if team.rank == 0:
            _write(team, arguments, settings, [table], len(found))
    _report(team, arguments)


def scores(team: Team, arguments: Namespace) -> None:
    settings = _lof_settings(arguments)
    (source,) = _open(team, arguments)
    share = read_slice(team, source)
    lof, step = score_rows(share, settings), block_rows(1)

    def own_blocks() -> Iterator[Block]:
        for start in range(0, len(lof), step):
            block = {"lof": lof[start : start + step]}
            if arguments.output.suffix.lower() not in HDF5_SUFFIXES:
                first = share.starts[team.rank] + start
                block = {"row": first + np.arange(len(block["lof"])), **block}
            yield block

    def write(blocks: Iterator[Block]) -> None:
        _write(team, arguments, settings, blocks, source.rows)

    owners = (rank for rank, rows in enumerate(np.diff(share.starts)) for _ in range(0, rows, step))
    with team.monitor.phase("write"):
        stream_to_root(team, owners, own_blocks(), write)
    _report(team, arguments)


def pairs(team: Team, arguments: Namespace) -> None:
    names = "top", "within", "metric", "distinct", "hashes", "width", "seed", "engine"
    settings = PairSettings(**{name: getattr(arguments, name) for name in names})
    sources = _open(team, arguments)
    count, blocks = find_pairs([read_slice(team, source) for source in sources], settings)
    rows = [source.rows for source in sources]
    groups = Groups(sum(rows), sum(rows[:-1])) if arguments.groups and team.rank == 0 else None

    def watched() -> Iterator[Block]:
        for block in blocks:
            if groups:
                groups.add(block["row_a"], block["row_b"])
            yield block
            team.monitor.advance(len(block["row_a"]))

    with team.monitor.phase("write", count):
        if team.rank == 0:
            _write(team, arguments, settings, watched(), count)
        else:
            deque(blocks, maxlen=0)  # every rank takes part in making them
        if groups:
            if count == settings.top:
                _log.info(f"the groups join the top {count} pairs only; --within R finds them all")
            table = groups.table()
            write_table(arguments.groups, [table], len(table["row"]), _parameters(team, settings))
    _report(team, arguments)


def _lof_settings(arguments: Namespace) -> Settings:
    return Settings(arguments.k, arguments.duplicates, arguments.metric, arguments.engine)


def _open(team: Team, arguments: Namespace) -> list[Hdf5Source]:
    api.use_threads(team, arguments.threads)
    given = vars(arguments)
    with team.agreeing():
        inputs = filter(None, map(given.get, ("inputs", "against")))
        sources = [Hdf5Source(paths, arguments.dataset, arguments.columns) for paths in inputs]
        if team.rank == 0:
            outputs = list(filter(None, map(given.get, ("output", "groups", "stats"))))
            check_outputs(outputs, [path for source in sources for path in source.files])
    team.monitor.facts["dataset"] = " and ".join(
        dict.fromkeys(str(source.dataset) for source in sources)
    )
    return sources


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


def _report(team: Team, arguments: Namespace) -> None:
    facts = ", ".join(f"{name}: {value}" for name, value in team.monitor.facts.items())
    _log.info(facts)
    if arguments.stats:
        stats = gather_stats(team)
        if team.rank == 0:
            write_json(arguments.stats, stats)
