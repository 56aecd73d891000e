"""The runs of `match` and `dedup`, in which a row may have one partner. All is collective."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, block_rows
from dtolf_mpi.data.ids import rows_at_once
from dtolf_mpi.io.output import Block
from dtolf_mpi.io.tagged import spread
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.pairs.dedup import find_removed
from dtolf_mpi.pairs.joining import RadiusSettings
from dtolf_mpi.pairs.match import MatchSettings, Partnered, find_matches
from dtolf_mpi.results.columns import beside
from dtolf_mpi.runs.run import Run, S
from dtolf_mpi.spill.spill_dict import SpillDict

_log = logging.getLogger(__name__)


class OwnTables(NamedTuple):
    """A result in row order, of which each rank has its own rows in one or more blocks."""

    tables: SpillDict[int, Block]
    sizes: list[list[int]]  # for each rank, the length of each of its blocks
    width: int  # the blocks follow the `result_spans` of this width


def list_matches(run: Run[MatchSettings]) -> OwnTables:
    """A line for every row of the first input."""
    run.load_carried()
    (a, b), matched = run.datasets, 0

    def table(span: range, rows: Ints, partners: Ints, distances: Floats) -> Block:
        nonlocal matched
        numbers, is_found = np.arange(span.start, span.stop), np.zeros(len(span), np.bool_)
        is_found[rows - span.start], matched = True, matched + len(rows)
        found = {"row_b": spread(partners, is_found), "distance": spread(distances, is_found)}
        # HDF5 gets what lies under the mask.
        np.asarray(found["row_b"])[np.flatnonzero(~is_found)] = -1
        ids = {f"{name}_a": column.take(numbers) for name, column in a.ids.items()}
        ids |= {n: spread(v, is_found) for n, v in b.fetch_ids(partners, "_b").items()}
        return beside({"row_a": numbers, **found}, ids)

    tables = _own_tables(run, find_matches(run.datasets, run.settings), table)
    matched, total = int(run.job.team.reduce(matched)), int(a.input_starts[-1])
    _log.info(f"matched {matched:,} of {total:,} rows; {total - matched:,} without a match")
    return tables


def list_removed(run: Run[RadiusSettings]) -> OwnTables:
    """A line for every removed row. It also writes the cleaned input, if that is wanted."""
    run.load_carried()
    a, b = run.datasets[0], run.datasets[-1]

    def table(_: range, rows: Ints, partners: Ints, distances: Floats) -> Block:
        ids = {name: column.take(rows) for name, column in a.ids.items()}
        kept_ids = {f"kept_{name}": values for name, values in b.fetch_ids(partners).items()}
        found = {"row": rows, "kept_row": partners, "distance": distances}
        return beside(found, beside(ids, kept_ids))

    found = _own_tables(run, find_removed(run.datasets, run.settings), table)
    if "kept" in run.outputs:
        from dtolf_mpi.data.cleaning import write_cleaned  # it loads pyarrow

        removed = (block["row"] for block in found.tables.values())
        write_cleaned(run.selections[0].source, a, removed, run.outputs["kept"])
    return found


def _own_tables(
    run: Run[S], found: Partnered, table_of: Callable[[range, Ints, Ints, Floats], Block]
) -> OwnTables:
    """`table_of` may communicate. It gets a run of this rank's rows, and their partners."""
    job, a, b = run.job, run.datasets[0], run.datasets[-1]
    # So many values a row make the spans short enough for the partners' ids too.
    width = -(-min(block_rows(2), rows_at_once(a.ids)) // rows_at_once(b.ids))
    spans = [range(*span) for span in a.result_spans(width)]
    tables, sizes = SpillDict[int, Block](job.budget), []
    reported = ((a.numbering.reported(x), b.numbering.reported(y), d) for x, y, d in found)
    take_below = partial(_take_below, reported, [NO_INTS, NO_INTS, np.empty(0)])
    with job.monitor.phase("reduce"):
        for turn in range(int(job.team.reduce(len(spans), "MAX"))):
            span = spans[turn] if turn < len(spans) else range(0)
            table = table_of(span, *take_below(span.stop))
            if span or not turn:
                tables[turn] = table
                sizes.append(len(next(iter(table.values()))))
    return OwnTables(tables, job.team.allgather(sizes), width)


def _take_below(found: Partnered, rest: list[Array], stop: int) -> Iterator[Array]:
    """Not collective. The next rows up to `stop`. `rest` holds what was read beyond them."""
    parts = [tuple(rest)]
    while not (len(parts[-1][0]) and parts[-1][0][-1] >= stop) and (more := next(found, None)):
        parts.append(more)
    arrays = [np.concatenate(own) for own in zip(*parts, strict=True)]
    count = arrays[0].searchsorted(stop)
    rest[:] = (array[count:] for array in arrays)
    return (array[:count] for array in arrays)
