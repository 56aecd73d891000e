"""The rows that a report shows, with their ids, values and other columns, and the table of them."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.io.output import Block
from dtolf_mpi.io.tagged import vectors_of
from dtolf_mpi.report.columns import cells_of, describe_column, shortened
from dtolf_mpi.report.picture import Picture
from dtolf_mpi.report.viewers.table import columns_by_use
from dtolf_mpi.report.viewers.vectors import NEAREST

_MOST_FIELDS = 30  # of each kind: ids, values and other columns
_WORD = re.compile(r"^[^\W\d]|[^\W\d]{2}")
_TEXT_CHARACTERS = 2**20  # on the whole page, roughly


class Records(NamedTuple):
    """Some rows of one input."""

    rows: Ints  # by the input's own numbers
    ids: Block
    values: Block  # the coordinates, or the most telling ones
    others: Block


def telling_columns(picture: Picture, columns: int) -> list[int]:
    """Return the coordinates that are worth showing, the most telling first."""
    return [] if picture.is_of_vectors else columns_by_use(picture.around, columns)[:_MOST_FIELDS]


def describe_table(
    parts: Sequence[Records],
    compared: list[list[int]],
    results: Block,
    picture: Picture,
    names: Sequence[str],
    keys: Collection[str],
) -> dict[str, Any]:
    """Describe the table, and the rows that each result is compared with.

    The records of the `parts` are numbered on. `compared` has those of each result: an outlier
    and its nearest rows, or the ends of a pair. `results` starts with the score. `names` are
    those of all coordinates, and `keys` those of the columns that make groups.
    """
    row = describe_column("row", [row for part in parts for row in part.rows.tolist()])
    ids = _fields(parts, [part.ids for part in parts])
    values = _fields(parts, [part.values for part in parts])
    others = _fields(parts, [part.others for part in parts])
    groups = [field for field in ids + others if field["name"] in keys]
    ids, others = ([f for f in fields if f["name"] not in keys] for fields in (ids, others))
    # The columns whose words tell the most rows apart are the likeliest to be names.
    texts = sorted((field for field in others if _variety(field) > 1), key=_variety, reverse=True)[
        :2
    ]
    in_order = sorted(values, key=lambda field: names.index(field["name"]))

    reasons = [each.reason for each in picture.close_ups]
    if picture.is_of_vectors:
        labels = (texts + ids)[:1]
        reasons = [
            _with_nearest(*each, row, labels) for each in zip(reasons, compared, strict=True)
        ]
    heading = "difference" if "distance" in results else "reason"
    why = [{"name": heading, "full": reasons, "isReason": True}] if any(reasons) else []
    score, *more = (
        describe_column(name, own.tolist(), is_score=True) for name, own in results.items()
    )
    score["isScore"] = True
    for column in (*why, score, *more):
        column["isResult"] = True

    first = ids[:1] or [row]
    columns = _distinct(
        [*first, *ids, *groups, *texts, *in_order, *why, score, *more, row, *others]
    )
    # The page shows as many columns as fit, and takes them in this order.
    wanted = [*first, score, *why, *groups, *values[:2], *texts[:1], *ids, *values, *more]
    for priority, column in enumerate(_distinct([*wanted, *texts, row, *others])):
        column["priority"] = priority
    return {"columns": columns, "compared": compared, "ids": len(ids), "row": columns.index(row)}


def _fields(parts: Sequence[Records], blocks: Sequence[Block]) -> list[dict[str, Any]]:
    """Describe the columns of all parts, with empty cells where a part lacks one."""
    blocks = [{name: own for name, own in block.items() if _is_plain(own)} for block in blocks]
    kinds = {name: own.dtype.kind for block in blocks for name, own in block.items()}
    names = list(kinds)[:_MOST_FIELDS]
    text_cells = sum(kinds[name] in "SO" for name in names) * sum(len(part.rows) for part in parts)
    length = min(max(_TEXT_CHARACTERS // max(text_cells, 1), 40), 1000)

    def cells(own: Array | None, count: int) -> list[Any]:
        return [None] * count if own is None else cells_of(own, length)

    return [
        describe_column(
            name,
            [
                cell
                for part, block in zip(parts, blocks, strict=True)
                for cell in cells(block.get(name), len(part.rows))
            ],
        )
        for name in names
    ]


def _variety(field: dict[str, Any]) -> int:
    """Count the different cells that have words, and so are no numbers or dates."""
    return 0 if "order" in field else len({cell for cell in field["full"] if _WORD.search(cell)})


def _is_plain(values: Array) -> bool:
    """A cell of hundreds of numbers would tell a reader nothing."""
    return values.ndim == 1 and vectors_of(np.asarray(values)) is None


def _with_nearest(
    reason: str, records: list[int], row: dict[str, Any], labels: list[dict[str, Any]]
) -> str:
    """A vector's nearest row is known to a reader only by its text or its id."""
    if NEAREST not in reason:
        return reason
    label = "".join(field["full"][records[1]] for field in labels)
    name = f"\u201c{shortened(label, 70)}\u201d" if label else f"row {row['full'][records[1]]}"
    return reason.replace(NEAREST, name)


def _distinct(columns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return list({id(column): column for column in columns}.values())
