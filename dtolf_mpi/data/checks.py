"""The pass over a dataset that refuses or drops missing values. All functions are collective."""

import logging
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dtolf_mpi.arrays import Array, Box, Flags, as_floats, as_singles_or_floats, is_masked
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES, Dataset
from dtolf_mpi.data.missing import LEAST_FILL
from dtolf_mpi.data.numbering import BYTES_A_DROPPED_ROW, Numbering
from dtolf_mpi.errors import Answer, InputError, Question, listing
from dtolf_mpi.kernels.rows import TINY, widen_box
from dtolf_mpi.spill.spill_dict import SpillDict

_COSTLY = 0.1  # suggest omitting a column that lacks this share of rows more than the fullest one
_MOST_COSTS = 8  # the most columns that a message lists after the costliest
_ZERO_ROWS = "being all zeros"


def check_values(rows: Dataset) -> Box:
    """Refuse missing values. Returns the box of all rows, which the dataset then remembers."""
    if rows.box is not None:
        return rows.box
    job, rule = rows.job, rows.missing
    nowhere = np.full(rows.columns, np.inf), np.full(rows.columns, -np.inf)

    def scan(first: int) -> tuple[Box, int, bool]:
        """A block's box, its first row that lacks a value, and whether it has a tiny one."""
        block, (low, high) = rows.blocks[first], map(np.copy, nowhere)
        values, gap = as_singles_or_floats(np.asarray(block)), rows.total_rows
        is_ordinary, has_tiny = widen_box(values, LEAST_FILL, low, high)
        may_lack = not is_ordinary or is_masked(block) or rule.hides_in_range
        if may_lack and (lacking := rule.rows_lacking(block)).any():
            gap = first + int(lacking.argmax())
        return (low, high), gap, has_tiny

    (low, high), first_gap, any_tiny = nowhere, rows.total_rows, False
    with job.team.collective_errors():
        for box, gap, has_tiny in job.imap(scan, rows.firsts(), BLOCK_TASK_BYTES):
            low, high = np.minimum(low, box[0]), np.maximum(high, box[1])
            first_gap, any_tiny = min(first_gap, gap), any_tiny or has_tiny
    if (first_gap := int(job.team.reduce(first_gap, "MIN"))) < rows.total_rows:
        raise _ask_about_gaps(rows, _name_gap(rows, first_gap))
    rows.box = job.team.reduce(low, "MIN"), job.team.reduce(high, "MAX")
    rows.has_tiny = bool(job.team.reduce(int(any_tiny)))
    if rule.asks_about_nines:
        _ask_about_nines(rows, rows.box)
    return rows.box


def find_tiny(rows: Dataset) -> bool:
    """Whether a store has a tiny value, where its manifest does not say."""
    with rows.job.team.collective_errors():
        blocks = (block for _, block in rows.pieces()) if rows.dtype == np.float64 else ()
        found = any(((np.abs(block) < TINY) & (block != 0)).any() for block in blocks)
    return bool(rows.job.team.reduce(int(found)))


def drop_missing(rows: Dataset) -> Dataset:
    """Return the complete rows, each still on its rank. Drains `rows`, unless none is dropped."""
    costs, own_count = _count_gaps(rows)
    if not (count := rows.job.team.reduce(own_count)):
        return rows
    if count == rows.total_rows:
        raise _ask_about_gaps(rows, "every row has a missing value")
    logging.getLogger(__name__).info(f"missing values: {_listed(costs, rows.total_rows)}")
    complete = without_rows(rows, own_count, lambda _, block: rows.missing.rows_lacking(block))
    return replace(complete, missing=replace(rows.missing, values=(), has_zero_rows=False))


def without_rows(rows: Dataset, own_count: int, lacks: Callable[[int, Array], Flags]) -> Dataset:
    """Drain `rows`, and drop the `own_count` that `lacks(first row, block)` flags on this rank."""
    job, own = rows.job, [np.empty(0, np.int64)]
    before = np.cumsum([0, *job.team.allgather(own_count)])
    job.budget.set_aside(BYTES_A_DROPPED_ROW * int(before[-1]))
    job.budget.require(0, "dropping so many rows")
    starts, blocks = rows.starts - before, SpillDict[int, Array](job.budget)
    row = int(starts[job.team.rank])
    with job.team.collective_errors():
        for first, block in rows.drain():
            lacking = lacks(first, block)
            own.append(first + np.flatnonzero(lacking))
            if not lacking.all():
                blocks[row] = np.asarray(block)[~lacking]
                row += len(block) - len(own[-1])
    dropped = Numbering(np.concatenate(job.team.allgather(np.concatenate(own))))

    def locate(row: int, column: int) -> str:
        return rows.locate(int(dropped.reported(np.array([row]))[0]), column)

    numbering = rows.numbering.without(dropped.dropped)
    return replace(rows, blocks=blocks, starts=starts, locate=locate, numbering=numbering)


def _count_gaps(rows: Dataset) -> tuple[Counter[str], int]:
    """Count the rows that lack each column or vector, and this rank's rows that lack any."""
    rule, costs, count = rows.missing, Counter[str](), 0
    titles = list(rule.titles or rows.names)
    edges = [n for n, title in enumerate(titles) if n == 0 or title != titles[n - 1]]
    with rows.job.team.collective_errors():
        for _, block in rows.numbered():
            lacking = block[rule.rows_lacking(block)]
            found = rule.find(lacking) if len(lacking) else None
            found = np.zeros(lacking.shape, np.bool_) if found is None else found
            counts = np.logical_or.reduceat(found, edges, axis=1).sum(axis=0).tolist()
            costs.update({repr(titles[edge]): own for edge, own in zip(edges, counts, strict=True)})
            costs[_ZERO_ROWS] += int((~found.any(axis=1)).sum())
            count += len(lacking)
    return sum(rows.job.team.allgather(costs), Counter[str]()), count


def _listed(costs: Counter[str], total: int) -> str:
    (title, most), *others = sorted(costs.items(), key=lambda item: (-item[1], item[0]))
    shown = [f"{title} alone would cost {most:,} of {total:,} rows"]
    shown += [f"{title} {cost:,}" for title, cost in others[:_MOST_COSTS]]
    more = len(others) - _MOST_COSTS
    return ", ".join(shown) + (f", and {more} more columns fewer" if more > 0 else "")


def _name_gap(rows: Dataset, row: int) -> str:
    """Return the place and cause of a row's missing value, from the rank that holds the row."""
    job, rule, named = rows.job, rows.missing, ""
    holder = int(rows.holders(row))
    with job.team.collective_errors():
        if job.team.rank == holder:
            first = max(first for first in rows.blocks if first <= row)
            values = rows.blocks[first][row - first : row - first + 1]
            column, cause = 0, "this row is all zeros, so it has no cosine distance"
            if (found := rule.find(values)) is not None:
                column = int(found.argmax())
                cause = (rule.cause and rule.cause(row, column)) or "the value is NaN, or missing"
                if not is_masked(values[:, column][0]) and not np.isnan(values[0, column]):
                    cause = f"{values[0, column]} stands for a missing value"
            named = f"{rows.locate(row, column)}: {cause}"
    return job.team.broadcast(named, holder)


def _ask_about_gaps(rows: Dataset, finding: str) -> InputError:
    costs, own_count = _count_gaps(rows)
    count, total, rule = int(rows.job.team.reduce(own_count)), rows.total_rows, rows.missing
    own_costs = [costs[repr(title)] for title in rule.titles or rows.names]
    bearable = min(own_costs) + _COSTLY * total
    if max(own_costs) <= bearable and count > min(own_costs) + 2 * _COSTLY * total:
        bearable = min(own_costs)  # no column costs much, but together they do
    kept = [column for column, cost in enumerate(own_costs) if cost <= bearable]
    answers = []
    if rule.narrow and len(kept) < rows.columns:
        titles = (rule.titles[column] for column in range(rows.columns) if column not in kept)
        answers.append(Answer(rule.narrow(kept), f"to leave out {listing(dict.fromkeys(titles))}"))
    if count < total:
        answers.append(Answer({"missing": "drop"}, f"to leave out {count:,} of {total:,} rows"))
    return Question(f"{finding}. If such rows are left out, {_listed(costs, total)}", *answers)


def _ask_about_nines(rows: Dataset, box: Box) -> None:
    """Raise a question if an extreme such as -9999 is farther from the rest than their range."""
    job, ends = rows.job, np.array(box)
    is_nines = np.array([list(map(_is_all_nines, end)) for end in ends.tolist()])
    columns = np.flatnonzero(is_nines.any(axis=0))
    if not len(columns):
        return
    suspects = np.where(is_nines, ends, np.nan)[:, columns]
    low, high = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    counts = np.zeros(suspects.shape, np.int64)
    with job.team.collective_errors():
        for _, block in rows.numbered():
            values = as_floats(block[:, columns])
            is_suspect = values == suspects[:, None, :]
            counts += is_suspect.sum(axis=1)
            is_other = ~is_suspect.any(axis=0)
            low = np.minimum(low, values.min(axis=0, where=is_other, initial=np.inf))
            high = np.maximum(high, values.max(axis=0, where=is_other, initial=-np.inf))
    low, high, counts = (
        job.team.reduce(low, "MIN"),
        job.team.reduce(high, "MAX"),
        job.team.reduce(counts),
    )
    with np.errstate(invalid="ignore", over="ignore"):
        is_far = (np.array([low - suspects[0], suspects[1] - high]) > high - low) & (low <= high)
    found = [
        (_spelled(suspects[at]), columns[at[1]], counts[at])
        for at in map(tuple, np.argwhere(is_far))
    ]
    if found:
        given, nines = rows.missing.spelled_values, dict.fromkeys(value for value, *_ in found)
        cells = (f"{rows.names[n]!r} is {value} in {count:,}" for value, n, count in found)
        raise Question(
            f"{rows.missing.label}: {listing(cells)} of {rows.total_rows:,} rows, "
            "far from all other values",
            Answer({"missing_values": [*given, *nines], "missing": "drop"}, "if that marks a gap"),
            Answer({"missing_values": [*given, "none"] if given else "none"}, "if it is data"),
        )


def _spelled(value: float) -> str:
    """Format a value in the fewest digits, even if it was rounded to float32."""
    is_single = 1 < abs(value) < 1e7 and float(np.float32(value)) == value
    return str(np.float32(value) if is_single else float(value)).removesuffix(".0")


def _is_all_nines(value: float) -> bool:
    if not 9 < abs(value) < 1e16 or str(value).lstrip("-")[0] != "9":
        return False
    text = np.format_float_positional(float(_spelled(value)), trim="-")
    return bool(re.fullmatch(r"-99+|999+", text.replace(".", "")))
