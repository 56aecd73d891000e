"""The arguments of `dtolf`."""

import argparse
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from textwrap import indent
from typing import NoReturn

from dtolf_mpi.arguments import (
    DUPLICATE_RULES,
    ENGINES,
    ORDERS,
    PAIR_METRICS,
    RANKINGS,
    SCALES,
    VECTOR_METRICS,
)
from dtolf_mpi.cli.examples import EXAMPLES
from dtolf_mpi.cli.shell import Parser, path_ending_in, run_command
from dtolf_mpi.io.formats import FORMATS
from dtolf_mpi.io.output import HDF5_SUFFIXES, TABLE_SUFFIXES
from dtolf_mpi.parallel.job import Job

_TABLE = path_ending_in(TABLE_SUFFIXES)
_CLEANED = ".csv, .parquet, .h5, .npy, .fits, .las or .laz"
_METRIC = "default: haversine or sky for two columns named as such angles, else euclidean"


def main() -> NoReturn:
    run_command(make_parser())


def make_parser() -> Parser:
    parser = Parser(
        prog="dtolf",
        description="Exact outlier and near-duplicate search, alone or under any MPI launcher.",
    )
    parser.add_version()
    parser.set_defaults(run=_run)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog=f"examples:\n{indent(EXAMPLES[name].strip(), '  ')}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    outliers = add_command("outliers", "list the oddest rows, or write the input without them")
    scores = add_command("scores", "write an outlier score for every row")
    pairs = add_command("pairs", "list the closest pairs of rows, or their groups")
    match = add_command("match", "join each row to its nearest row of another input")
    dedup = add_command("dedup", "write the input without its near-duplicates")
    neighbours = add_command("neighbours", "write the k nearest rows of every row")
    partition = add_command("partition", "write a store, which ranks read unshuffled")
    info = add_command("info", "show what is in the inputs, and what would be read")
    doctor = add_command("doctor", "report the MPI, HDF5, cores and cache in use")
    doctor.set_defaults(run=_doctor, quiet=True)
    kernels = add_command("compile", "fill the kernel cache, for an image or a cluster")
    kernels.add_argument("--metric", choices=PAIR_METRICS, action="append", help="default: all")
    kernels.set_defaults(run=_compile, quiet=False)

    searches = outliers, scores, pairs, match, dedup, neighbours
    _add_outlier_options(outliers)
    _add_ranking_options(outliers)
    _add_ranking_options(scores)
    _add_pair_options(pairs)
    _add_match_options(match)
    _add_dedup_options(dedup)
    _add_neighbour_options(neighbours)
    for command in (pairs, match, dedup):
        recall = "hash wide rows first, and find each pair with at least this probability: 0.99"
        command.add_argument("--recall", type=float, metavar="P", help=recall)
    for command in (outliers, scores, pairs, dedup):
        keys = "treat the rows that share these values as an input of their own"
        command.add_argument("--by", metavar="A,B,...", help=keys)
    for command in (outliers, scores, pairs, match, neighbours):
        _add_output_options(command, command in (outliers, pairs, match), command is not neighbours)
    for command in (outliers, pairs):
        add, page = command.add_argument, path_ending_in([".html"])
        add("--report", type=page, metavar="FILE.html", help="write an offline page")
    for command in searches:
        add, default = command.add_argument, "all" if command in (outliers, match) else "none"
        carried = f"input columns to write beside the results (default: {default})"
        add("--carry", metavar="all|none|A,B", help=carried)
        _add_search_options(command)
    store = path_ending_in(HDF5_SUFFIXES)
    partition.add_argument("-o", "--output", type=store, metavar="STORE.h5", required=True)
    for command in (*searches, partition):
        _add_input_options(command, has_second=command is not partition)
        _add_common_options(command)
    _add_input_options(info, has_second=False)
    info.set_defaults(run=_info, quiet=True)
    return parser


def _add_outlier_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    explanation = "add each outlier's neighbours and the columns in which it differs from them"
    add("--top", help="a count, or a share: 0.01%% (default: 100, or with --above no limit)")
    add("--above", type=float, metavar="SCORE", help="list the rows that score above this")
    add("--kept", type=Path, metavar="FILE", help=f"the input without those listed: {_CLEANED}")
    add("--explain", action="store_true", help=explanation)


def _add_pair_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    groups = "write the connected groups of the pairs; without -o, the pairs are not listed"
    add("--top", type=int, metavar="N", help="default: 100, or with --within no limit")
    add("--within", metavar="R", help="list the pairs up to this distance: 0.1, 50m or 1arcsec")
    add("--against", nargs="+", type=Path, metavar="INPUT", help="pair each row with rows of these")
    add("--groups", type=_TABLE, metavar="FILE", help=groups)
    add("--distinct", action="store_true", help="leave out copies")
    _add_distance_metrics(command)


def _add_match_options(command: argparse.ArgumentParser) -> None:
    add, radius = command.add_argument, "the farthest match: 0.1, 50m or 1arcsec"
    add("--against", nargs="+", type=Path, metavar="INPUT", required=True, help="the rows to find")
    add("--within", metavar="R", required=True, help=radius)
    add("--one-to-one", action="store_true", help="use each row once, nearest pairs first")
    _add_distance_metrics(command)


def _add_dedup_options(command: argparse.ArgumentParser) -> None:
    add, radius = command.add_argument, "the farthest duplicate: 0 for copies, 0.1, 50m or 1arcsec"
    against = "remove only the rows that are near one of these"
    removed = "list each removed row, and the kept one that stands for it"
    add("--within", metavar="R", required=True, help=radius)
    add("--against", nargs="+", type=Path, metavar="INPUT", help=against)
    add("-o", "--output", dest="kept", type=Path, metavar="KEPT", required=True, help=_CLEANED)
    add("--removed", dest="output", type=_TABLE, metavar="FILE", help=removed)
    _add_distance_metrics(command)


def _add_neighbour_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-k", type=int, default=20, help="neighbours (default: 20)")
    add("--within", metavar="R", help="only those up to this distance: 0.1, 50m or 1arcsec")
    add("--against", nargs="+", type=Path, metavar="INPUT", help="find them among these rows")
    _add_distance_metrics(command)


def _add_distance_metrics(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--metric", choices=PAIR_METRICS, default="auto", help=_METRIC)
    add("--hashes", type=int, metavar="N", help="for lsh (default: 64)")
    add("--width", type=float, help="for lsh (default: chosen from the data)")
    add("--seed", type=int, help="of any hashing (default: 0)")


def _add_ranking_options(command: argparse.ArgumentParser) -> None:
    add, integers = command.add_argument, _list_of(int)
    rules = "whether k counts distinct locations (default), or rows as in the textbook rule"
    rankings = "default: lof; mean-distance suits point clouds, and global-distance tables"
    add("--rank-by", choices=RANKINGS, default="lof", help=rankings)
    add("-k", type=integers, help="neighbours (default: 20), or several: 10,20,40")
    add("--reference", nargs="+", type=Path, metavar="INPUT", help="score each row among these")
    add("--metric", choices=VECTOR_METRICS, default="auto", help=_METRIC)
    add("--duplicates", choices=DUPLICATE_RULES, default="distinct", help=rules)


def _add_output_options(command: argparse.ArgumentParser, may_print: bool, may_map: bool) -> None:
    add = command.add_argument
    formats = ".csv, .parquet, .h5 or .geojson" if may_map else ".csv, .parquet or .h5"
    if may_print:
        formats += " (default: a table on stdout)"
    add("-o", "--output", type=_TABLE, metavar="FILE", required=not may_print, help=formats)


def _add_search_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    orders = "|".join(ORDERS)
    add("--scale", choices=SCALES, help="put the columns on one scale first")
    add("--resolution", type=float, metavar="R", help="snap values to a grid of this step first")
    sides = "the sides of a periodic box (default: a snapshot's own), or none"
    add("--periodic", type=_periods, metavar="L,...", help=sides)
    add("--order", choices=ORDERS, metavar=orders, help="which of two unnamed angles comes first")
    add("--engine", choices=ENGINES, default="auto", help="changes the speed only")
    add("--checkpoint", metavar="DIR", help="keep finished work, and resume from it")


def _add_input_options(command: argparse.ArgumentParser, has_second: bool) -> None:
    add = command.add_argument_group("what is read").add_argument
    columns = "names, numbers from 0, or ranges like 2-9 (default: numbers, but no ids or labels)"
    missing = "drop leaves out rows with a missing value; the others keep their numbers"
    values = (
        "that stand for missing ones, as in -9999,0; none says that -9999 and its like are data"
    )
    header = "the line of a text file's names; 0 if it has none; 1-2 if a line of units follows"
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders, read as one table")
    add("--dataset", metavar="NAME", help="the table, sheet or group, where a file holds several")
    add("--columns", metavar="A,B,...", help=columns)
    add("--id", action="append", metavar="NAME", help="a column to carry along; may be repeated")
    add("--missing", choices=["error", "drop"], default="error", help=missing)
    add("--missing-values", metavar="V,...", help=values)
    add("--format", metavar="NAME", help=f"where a file's name does not say: {', '.join(FORMATS)}")
    add("--encoding", metavar="NAME", help="of text that is not UTF-8, such as cp1252")
    add("--header", metavar="LINE", help=header)
    add("--decimal", choices=["point", "comma"], help="of a text file (default: as its first rows)")
    add("--total", choices=["drop", "keep"], help="a text file's last rows, if named like totals")
    if has_second:
        second = "for the second input, where its names differ"
        add("--against-columns", metavar="A,B,...", help=second)
        add("--against-id", action="append", metavar="NAME", help=second)


def _add_common_options(command: argparse.ArgumentParser) -> None:
    add, json = command.add_argument, path_ending_in([".json"])
    memory = "per rank, such as 500M (default: a share of what is free)"
    add("--threads", type=int, metavar="N", help="per rank (default: the cores given)")
    add("--memory", metavar="SIZE", help=memory)
    add("--scratch", metavar="DIR", help="for what does not fit (default: TMPDIR or /var/tmp)")
    add("--stats", type=json, metavar="FILE.json", help="write counts, times and loads")
    add("--quiet", action="store_true", help="no progress or messages")


def _list_of(kind: type) -> Callable[[str], list[object]]:
    def numbers(text: str) -> list[object]:
        return list(map(kind, text.split(",")))

    numbers.__name__ = kind.__name__  # for argparse's message
    return numbers


def _periods(text: str) -> list[object]:
    return ["none"] if text == "none" else _list_of(float)(text)


def _run(job: Job, arguments: argparse.Namespace) -> None:
    """A command is imported only once its arguments are accepted, since it loads numba."""
    name = arguments.command
    getattr(import_module(f"dtolf_mpi.cli.commands.{name}"), name)(job, arguments)


def _info(job: Job, arguments: argparse.Namespace) -> None:
    from dtolf_mpi.cli.info import describe

    describe(job, arguments)


def _compile(job: Job, arguments: argparse.Namespace) -> None:
    from dtolf_mpi.cli.compiling import fill_cache

    fill_cache(job, arguments.metric or PAIR_METRICS)


def _doctor(job: Job, _: argparse.Namespace) -> None:
    from dtolf_mpi.cli.doctor import examine

    examine(job)
