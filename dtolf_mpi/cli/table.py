"""Results for the eye: rounded, aligned, and cut off at the right."""

from collections.abc import Iterable

from dtolf_mpi.io.output import Block

_MOST_COLUMNS = 12


def print_table(blocks: Iterable[Block]) -> None:
    widths = None
    for block in blocks:
        columns = [
            [
                name,
                *(
                    f"{value:.9g}" if isinstance(value, float) else str(value)
                    for value in values.tolist()
                ),
            ]
            for name, values in list(block.items())[:_MOST_COLUMNS]
        ]
        if len(block) > _MOST_COLUMNS:
            columns.append(["..."] * len(columns[0]))
        lines = zip(*columns, strict=True)
        if widths:
            next(lines)  # the header
        widths = widths or [max(map(len, column)) for column in columns]
        for line in lines:
            print(*map(str.rjust, line, widths), sep="  ")
