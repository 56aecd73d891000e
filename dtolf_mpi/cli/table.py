"""Printing results as a table for people to read: rounded, aligned, and cut off at the right."""

from collections.abc import Iterable

from dtolf_mpi.io.output import Block, as_cells, in_parts

_MOST_COLUMNS = 12
_WIDEST = 60  # a longer cell shifts only its own line
_LONGEST = 200
# In a user's text, these would break the line or command the terminal.
_BLANKED = dict.fromkeys([*range(32), *range(127, 160)], " ")


def print_table(blocks: Iterable[Block]) -> None:
    widths = None
    for block in (part for whole in blocks for part in in_parts(whole)):
        names = list(block)[:_MOST_COLUMNS]
        columns = [[_shown(name), *map(_shown, as_cells(block[name]))] for name in names]
        if len(block) > _MOST_COLUMNS:
            columns.append(["..."] * len(columns[0]))
        lines = zip(*columns, strict=True)
        if widths:
            next(lines)  # the header
        widths = widths or [min(max(map(len, column)), _WIDEST) for column in columns]
        for line in lines:
            print(*map(str.rjust, line, widths), sep="  ")


def _shown(value: object) -> str:
    if value is None:
        return ""
    text = f"{value:.9g}" if isinstance(value, float) else str(value)
    text = text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
    return text.translate(_BLANKED)
