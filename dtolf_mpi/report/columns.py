"""A result's columns as text. JavaScript's numbers would round 64-bit integers."""

import math
import re
from numbers import Real
from typing import Any

from dtolf_mpi.arrays import Array
from dtolf_mpi.io.output import as_cells
from dtolf_mpi.io.tagged import tag_of

_NO_FRACTION = re.compile(r"(?<=:\d\d)\.0+(?=Z?$)")  # of a second


def cells_of(values: Array, most_characters: int) -> list[Any]:
    """Return numbers, text that is cut to a length, and None for a masked cell or NaN."""
    cells = as_cells(values)
    if tag_of(values):
        cells = [cell and _NO_FRACTION.sub("", cell) for cell in cells]
    return [
        shortened(cell, most_characters)
        if isinstance(cell, str)
        else None
        if cell != cell
        else cell
        for cell in cells
    ]


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "\u2026"


def describe_column(name: str, values: list[Any], is_score: bool = False) -> dict[str, Any]:
    """Return a column's full text and, for numbers, their rounded text and their sort order."""
    column = {"name": name, "full": [as_text(value) for value in values]}
    present = [value for value in values if value is not None]
    if not all(isinstance(value, Real) and not isinstance(value, bool) for value in present):
        return column
    ordered = sorted(set(present))
    place = {value: index for index, value in enumerate(ordered)}
    style = _float_style(
        [value for value in ordered if isinstance(value, float)], 4 if is_score else 7
    )
    style = "," * is_score + style
    shown = [format(v, style) if isinstance(v, float) else as_text(v) for v in values]
    return {**column, "shown": shown, "order": [place.get(value) for value in values]}


def as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)


def _float_style(values: list[float], digits: int) -> str:
    """One format for a column, so that its decimal points line up. The largest gets `digits`."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)] or [1.0]
    least, most = (math.floor(math.log10(size)) for size in (min(sizes), max(sizes)))
    if least < -6 or most > 15:
        return ".4e"
    limit = max(digits - 1 - most, 2 - least, 0)  # and three digits of the smallest
    exact = (n for n in range(limit) if all(round(size, n) == size for size in sizes))
    return f".{next(exact, limit)}f"
