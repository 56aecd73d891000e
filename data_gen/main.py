"""The `dtolf-gen` command."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from dtolf_mpi.cli.shell import Parser, path_ending_in, run_command, whole_number  # isort: skip
import numpy as np

from data_gen import draws, kinds
from data_gen.planting import Planter
from dtolf_mpi.arrays import Floats, as_floats, block_rows
from dtolf_mpi.data.writing import write_blocks
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.drafts import check_outputs
from dtolf_mpi.io.output import HDF5_SUFFIXES, Block
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team


def main() -> NoReturn:
    parser = Parser(prog="dtolf-gen", description="Write synthetic points to an HDF5 file.")
    parser.add_version()
    parser.set_defaults(run=_generate)
    add, positive, count = parser.add_argument, whole_number(1), whole_number(0)
    clustered = "for clusters (20), towns (1000) and vectors (100)"
    orders, twins = ["shuffled", "sorted"], "plant near-duplicates, numbered in 'pair'"
    add("kind", choices=[*kinds.KINDS, "replicate"])
    add("--rows", type=positive, required=True, metavar="N")
    add("-o", "--output", type=path_ending_in(HDF5_SUFFIXES), required=True, metavar="FILE")
    add("--columns", type=positive, metavar="N", help="default: 2; 5 for sky; 256 for vectors")
    add("--clusters", type=positive, metavar="N", help=clustered)
    add("--seed", type=count, default=0)
    add("--order", choices=orders, default="shuffled", help="sorted keeps near points together")
    add("--outliers", type=count, default=0, metavar="N", help="plant outliers, marked in 'labels'")
    add("--pairs", type=count, default=0, metavar="N", help=twins)
    add("--dtype", choices=["float64", "float32"], default="float64")
    add("--source", type=Path, metavar="FILE", help="the real points for replicate")
    add("--dataset", metavar="NAME", help="in the source file")
    add("--quiet", action="store_true", help="no progress")
    run_command(parser)


def _generate(job: Job, arguments: argparse.Namespace) -> None:
    """Collective. Ranks take turns to make blocks, whose edges do not depend on the rank count."""
    with job.team.collective_errors():
        points, shape, inputs = _choose_kind(arguments)
        planter = Planter(points, shape, arguments.outliers, arguments.pairs, arguments.dtype)
        if job.team.rank == 0:
            check_outputs([arguments.output], inputs)
    starts = range(0, shape.rows, block_rows(shape.columns))

    def own_blocks() -> Iterator[tuple[int, Block]]:
        for start in starts[job.team.rank :: job.team.size]:
            items = np.arange(start, min(start + starts.step, shape.rows))
            if arguments.order == "shuffled":
                items = draws.shuffled(shape.seed, items, shape.rows)
            block = planter.block(items)
            yield start, block | {"points": block["points"].astype(arguments.dtype, copy=False)}
            job.monitor.advance(job.team.size)

    owners = (number % job.team.size for number in range(len(starts)))
    names = "kind", "seed", "order", "outliers", "pairs"
    attributes = {name: getattr(arguments, name) for name in names}
    with job.monitor.phase("generate", len(starts)):
        write_blocks(job.team, arguments.output, owners, own_blocks(), shape.rows, attributes)


def _choose_kind(arguments: argparse.Namespace) -> tuple[kinds.Points, kinds.Shape, list[Path]]:
    if (arguments.kind == "replicate") != (arguments.source is not None):
        raise InputError("--source FILE goes with the kind 'replicate', and only with it")
    if arguments.source is None:
        kind, columns = kinds.KINDS[arguments.kind]
        columns = arguments.columns or columns
        shape = kinds.Shape(arguments.rows, columns, arguments.seed, arguments.clusters)
        return kind(shape), shape, []
    original, files = _read_source(arguments)
    shape = kinds.Shape(arguments.rows, original.shape[1], arguments.seed)
    return kinds.replicate(original, arguments.rows), shape, files


def _read_source(arguments: argparse.Namespace) -> tuple[Floats, list[Path]]:
    """Each rank reads all of it."""
    from dtolf_mpi.data.columns import Purpose
    from dtolf_mpi.data.metric import Metric
    from dtolf_mpi.data.options import ReadOptions
    from dtolf_mpi.data.selection import load_all, select
    from dtolf_mpi.data.vectors import measure

    alone, columns = Job(Team(None)), arguments.columns and range(arguments.columns)
    options = ReadOptions(columns, dataset=arguments.dataset, missing_values="none")
    selections = select(alone, {"source": arguments.source}, options, Purpose(is_flat=True))
    rows = load_all(alone, selections, options, Metric())[0].in_row_order()
    measure(rows)
    return as_floats(rows.take(np.arange(rows.total_rows))), selections[0].source.files
