"""What each command of `dtolf` does. Every function that takes a team is collective."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from dtolf_mpi import __version__, api
from dtolf_mpi.io.hdf5 import Hdf5Source
from dtolf_mpi.io.output import HDF5_SUFFIXES, Block, check_outputs, write_json, write_table
from dtolf_mpi.io.source import block_rows
from dtolf_mpi.lof.job import score_rows
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.parallel.stream import stream_to_root
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.share import read_slice


def outliers(team: Team, arguments: Namespace) -> None:
    settings, top = Settings(arguments.k, arguments.duplicates), api.parse_top(arguments.top)
    source = _open(team, arguments)
    found = api.find_outliers(team, read_slice(team, source), settings, top)
    table = {name: getattr(found, name) for name in ("row", "lof", "k_distance", "copies")}
    table |= zip(source.column_names, found.coordinates.T, strict=True)
    with team.monitor.phase("write"):
        if team.rank == 0 and arguments.output:
            write_table(arguments.output, [table], len(found), _parameters(settings))
        elif team.rank == 0:
            _print_table(table)
    _write_stats(team, arguments)


def scores(team: Team, arguments: Namespace) -> None:
    settings = Settings(arguments.k, arguments.duplicates)
    source = _open(team, arguments)
    share = read_slice(team, source)
    lof = score_rows(team, share, settings)
    step = block_rows(1)

    def own_blocks() -> Iterator[Block]:
        for start in range(0, len(lof), step):
            block = {"lof": lof[start : start + step]}
            if arguments.output.suffix.lower() not in HDF5_SUFFIXES:
                first = share.starts[team.rank] + start
                block = {"row": first + np.arange(len(block["lof"])), **block}
            yield block

    def write(blocks: Iterator[Block]) -> None:
        write_table(arguments.output, blocks, source.rows, _parameters(settings))

    owners = (rank for rank, rows in enumerate(np.diff(share.starts)) for _ in range(0, rows, step))
    with team.monitor.phase("write"):
        stream_to_root(team, owners, own_blocks(), write)
    _write_stats(team, arguments)


def _open(team: Team, arguments: Namespace) -> Hdf5Source:
    api.use_threads(team, arguments.threads)
    with team.agreeing():
        source = Hdf5Source(arguments.inputs, arguments.dataset, arguments.columns)
        if team.rank == 0:
            check_outputs(
                [path for path in (arguments.output, arguments.stats) if path], source.files
            )
    return source


def _parameters(settings: Settings) -> dict[str, Any]:
    return {
        "k": settings.k,
        "duplicates": settings.duplicates,
        "metric": "euclidean",
        "version": __version__,
    }


def _write_stats(team: Team, arguments: Namespace) -> None:
    if arguments.stats:
        stats = gather_stats(team)
        if team.rank == 0:
            write_json(arguments.stats, stats)


def _print_table(table: Block, most_columns: int = 12) -> None:
    columns = [
        [
            name,
            *(
                f"{value:.9g}" if isinstance(value, float) else str(value)
                for value in values.tolist()
            ),
        ]
        for name, values in list(table.items())[:most_columns]
    ]
    if len(table) > most_columns:
        columns.append(["..."] * len(columns[0]))
    widths = [max(map(len, column)) for column in columns]
    for line in zip(*columns, strict=True):
        print(*map(str.rjust, line, widths), sep="  ")
