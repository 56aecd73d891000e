"""What each command of `dtolf` does. Every function that takes a team is collective."""

import logging
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi import api
from dtolf_mpi.arguments import parse_top
from dtolf_mpi.arrays import Array
from dtolf_mpi.cli.table import print_table
from dtolf_mpi.cli.writing import write_blocks, write_store
from dtolf_mpi.io.drafts import check_outputs
from dtolf_mpi.io.inputs import Input, open_input
from dtolf_mpi.io.output import HDF5_SUFFIXES, Block, write_json, write_table
from dtolf_mpi.lof.job import score_rows
from dtolf_mpi.lof.results import SCORE_ROWS
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.pairs.groups import BYTES_A_ROW, Groups
from dtolf_mpi.pairs.job import find_pairs
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.parallel.resources import Resources, use_resources
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.reading import read_input, read_slice
from dtolf_mpi.partition.share import Share
from dtolf_mpi.partition.storing import store_rows
from dtolf_mpi.spill.heap import fit_heap
from dtolf_mpi.version import __version__

_log = logging.getLogger(__name__)


def outliers(team: Team, arguments: Namespace) -> None:
    settings, top = _lof_settings(arguments), parse_top(arguments.top)
    (source,) = _open(team, arguments)
    ids = _Ids(team, source)
    found = api.find_outliers(
        read_input(team, source, settings.metric == "euclidean"), settings, top
    )
    table = {name: getattr(found, name) for name in ("row", "lof", "k_distance", "copies")}
    with team.monitor.phase("write"):
        coordinates = dict(zip(source.column_names, found.coordinates.T, strict=True))
        table = _beside(table, ids.fetch(found.row) | coordinates)
        if team.rank == 0:
            _write(team, arguments, settings, [table], len(found))
    _finish(team, arguments)


def scores(team: Team, arguments: Namespace) -> None:
    settings = _lof_settings(arguments)
    (source,) = _open(team, arguments)
    ids, rows = _Ids(team, source), read_input(team, source, settings.metric == "euclidean")
    found = score_rows(rows, settings)
    is_numbered = arguments.output.suffix.lower() not in HDF5_SUFFIXES

    def own_blocks() -> Iterator[tuple[int, Block]]:
        for first, lof in found:
            numbers = first + np.arange(len(lof))
            table = {"row": numbers, "lof": lof} if is_numbered else {"lof": lof}
            yield first, _beside(table, ids.take(numbers))

    sizes = enumerate(np.diff(rows.starts))
    owners = (rank for rank, size in sizes for _ in range(0, size, SCORE_ROWS))
    with team.monitor.phase("write"):
        parameters = _parameters(team, settings)
        write_blocks(team, arguments.output, owners, own_blocks(), source.rows, parameters)
    _finish(team, arguments)


def pairs(team: Team, arguments: Namespace) -> None:
    names = "top", "within", "metric", "distinct", "hashes", "width", "seed", "engine"
    settings = PairSettings(**{name: getattr(arguments, name) for name in names})
    sources = _open(team, arguments)
    ids = [_Ids(team, source) for source in sources]
    keeps_boxes = settings.metric == "euclidean" and len(sources) == 1
    count, blocks = find_pairs([read_input(team, each, keeps_boxes) for each in sources], settings)
    rows = [source.rows for source in sources]
    if arguments.groups:
        team.budget.require(min(2 * count, sum(rows)) * BYTES_A_ROW, "--groups for so many pairs")
    groups = Groups(sum(rows[:-1])) if arguments.groups and team.rank == 0 else None

    def watched() -> Iterator[Block]:
        for block in blocks:
            if groups:
                groups.add(block["row_a"], block["row_b"])
            of_a, of_b = ids[0].fetch(block["row_a"], "_a"), ids[-1].fetch(block["row_b"], "_b")
            yield _beside(block, of_a | of_b)
            team.monitor.advance(len(block["row_a"]))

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
    (source,) = _open(team, arguments)
    ids, share = _Ids(team, source), read_input(team, source).in_row_order()
    write = partial(store_rows, share, source.column_names, ids.share, ids.name)
    write_store(team, arguments.output, write)
    _finish(team, arguments)


class _Ids:
    """An input's ids, if it has any, as a column for some rows."""

    def __init__(self, team: Team, source: Input) -> None:
        self.name = source.ids.column_names[0] if source.ids else ""
        self.share: Share | None = read_slice(team, source.ids) if source.ids else None

    def take(self, own_rows: Array) -> dict[str, Array]:
        return {self.name: self.share.take(own_rows)[:, 0]} if self.share else {}

    def fetch(self, rows: Array, suffix: str = "") -> dict[str, Array]:
        """Collective. Only rank 0 gets the values."""
        if not self.share:
            return {}
        return {
            self.name + suffix: self.share.fetch(rows[: 0 if self.share.team.rank else None])[:, 0]
        }


def _beside(results: Block, carried: Block) -> dict[str, Array]:
    """An input's column that has the name of a result is renamed."""
    return {**results, **{"input_" * (name in results) + name: v for name, v in carried.items()}}


def _lof_settings(arguments: Namespace) -> Settings:
    return Settings(arguments.k, arguments.duplicates, arguments.metric, arguments.engine)


def _open(team: Team, arguments: Namespace) -> list[Input]:
    given = vars(arguments)
    use_resources(team, **{name: given.get(name) for name in Resources.__annotations__})
    fit_heap(team.budget)
    with team.agreeing():
        inputs = filter(None, map(given.get, ("inputs", "against")))
        choices = arguments.dataset, arguments.columns, arguments.id
        sources = [open_input(paths, *choices) for paths in inputs]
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


def _finish(team: Team, arguments: Namespace) -> None:
    facts = ", ".join(f"{name}: {value}" for name, value in team.monitor.facts.items())
    _log.info(facts)
    if arguments.stats:
        stats = gather_stats(team)
        if team.rank == 0:
            write_json(arguments.stats, stats)
    team.checkpoint.discard()
