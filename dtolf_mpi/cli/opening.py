"""From a command's arguments to its rows, and from a job's row numbers back to the input's."""

import logging
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.io import libraries
from dtolf_mpi.io.drafts import check_outputs
from dtolf_mpi.io.inputs import Files
from dtolf_mpi.io.joined import Input
from dtolf_mpi.io.matching import choose_alike
from dtolf_mpi.io.numbering import Numbering
from dtolf_mpi.io.output import PARQUET_SUFFIXES
from dtolf_mpi.io.source import in_blocks
from dtolf_mpi.io.text_input import TextInput
from dtolf_mpi.io.text_layout import Hints
from dtolf_mpi.parallel.resources import Resources, use_resources
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.dropping import drop_missing
from dtolf_mpi.partition.parsing import read_text
from dtolf_mpi.partition.reading import Rows, read_input, read_slice
from dtolf_mpi.partition.share import Share
from dtolf_mpi.spill.heap import fit_heap

_log = logging.getLogger(__name__)

INPUT_OPTIONS = "inputs", "against", "reference"  # each names the files of one input
OUTPUT_OPTIONS = "output", "groups", "stats", "report"
_BLOCK_ROWS = 2**18


class Opened:
    """An input that has been read. Making one is collective.

    `rows` is what a job takes. It lacks the dropped rows, so its numbers must be `reported`.
    """

    def __init__(
        self, team: Team, source: Input | TextInput, id_name: str, drops: bool, keeps_boxes: bool
    ) -> None:
        self._team, self.column_names, self.id_name = team, source.column_names, id_name
        self.rows: Rows
        self.ids: Share | None = None
        if isinstance(source, TextInput):
            (self.rows, self.ids), self.numbering = read_text(team, source), Numbering()
        else:
            self.rows, self.numbering = read_input(team, source, keeps_boxes), source.numbering()
            team.budget.set_aside(3 * self.numbering.dropped.nbytes)
        # In the input's numbers, the rows that each rank answers for.
        self._starts = np.concatenate([[0], self.reported(self.rows.starts[1:])])
        self.total_rows = int(self._starts[-1])
        if isinstance(source, Input) and source.ids:
            self.ids = read_slice(team, source.ids, self._starts)
        if drops and isinstance(self.rows, Share):
            self.rows, dropped = drop_missing(self.rows)
            self.numbering = self.numbering.without(dropped)

    def reported(self, rows: Ints) -> Ints:
        """The input's numbers for a job's rows, in an array of any shape. Any rank may call it."""
        return self.numbering.reported(rows)

    def fetch_ids(self, reported: Ints, suffix: str = "") -> dict[str, Array]:
        """Collective. The ids as a column, if there are any. Only rank 0 gets the values."""
        if not self.ids:
            return {}
        wanted = reported[:0] if self._team.rank else reported
        return {self.id_name + suffix: self.ids.fetch(wanted)[:, 0]}

    def own_ids(self, reported: Ints) -> dict[str, Array]:
        """The same for a block of `every_row`."""
        return {self.id_name: self.ids.take(reported)[:, 0]} if self.ids else {}

    def every_row(
        self, values: Iterable[Floats], shape: tuple[int, ...] = ()
    ) -> Iterator[tuple[Ints, Floats]]:
        """Values for this rank's rows in turn, as blocks of (reported rows, values) with no gaps.

        A dropped row has NaN. `shape` is that of one row's values.
        """
        start, stop = self._starts[self._team.rank : self._team.rank + 2].tolist()
        spans = [(row, min(row + _BLOCK_ROWS, stop)) for row in range(start, stop, _BLOCK_ROWS)]
        sizes = (int(self.numbering.are_kept(*span).sum()) for span in spans)
        for span, block in zip(spans, in_blocks(values, sizes), strict=True):
            filled = np.full((span[1] - span[0], *shape), np.nan)
            filled[self.numbering.are_kept(*span)] = block.reshape(-1, *shape)
            yield np.arange(*span), filled

    def owners(self) -> Iterator[int]:
        """The rank of each block of `every_row`, in turn."""
        sizes = enumerate(np.diff(self._starts))
        return (rank for rank, size in sizes for _ in range(0, size, _BLOCK_ROWS))


def inspect_files(paths: Sequence[Path], arguments: Namespace, needs_id: bool = True) -> Files:
    decimal = {"point": ".", "comma": ","}.get(arguments.decimal)
    hints = Hints(arguments.header, decimal, arguments.total)
    if not needs_id:  # its ids are never written, but if it has some, they are no coordinate
        files = Files(paths, arguments.dataset, None, hints)
        if arguments.id not in files.first.column_names and not (arguments.id or "").isdecimal():
            return files
    return Files(paths, arguments.dataset, arguments.id, hints)


def open_inputs(team: Team, arguments: Namespace, keeps_boxes: bool = False) -> list[Opened]:
    """Collective. Sets the budget, checks the outputs and reads each input; see `read_input`."""
    given, drops = vars(arguments), arguments.missing == "drop"
    outputs = list(filter(None, map(given.get, OUTPUT_OPTIONS)))
    with team.collective_errors():
        inputs = [
            inspect_files(given[name], arguments, name != "reference")
            for name in INPUT_OPTIONS
            if given.get(name)
        ]
        choices = choose_alike(inputs, arguments.columns, bool(given.get("reference")))
        sources = [files.open(each, drops) for files, each in zip(inputs, choices, strict=True)]
        if any(path.suffix.lower() in PARQUET_SUFFIXES for path in outputs):
            libraries.arrow("parquet")
        if given.get("report"):
            libraries.plotly()
        if team.rank == 0:
            check_outputs(outputs, [path for source in sources for path in source.files])
    # Only now, so that the budget counts the libraries that these files need.
    use_resources(team, **{name: given.get(name) for name in Resources.__annotations__})
    team.budget.set_aside(libraries.growth_bytes())
    fit_heap(team.budget)

    facts, opened = team.monitor.facts, []
    if datasets := " and ".join(dict.fromkeys(str(f.first.name) for f in inputs if f.first.name)):
        facts["dataset"] = datasets
    facts["columns"] = sources[0].column_names
    facts["left_out"] = {choices[0].names[n]: why.reason for n, why in choices[0].left_out.items()}
    for files, choice, source in zip(inputs, choices, sources, strict=True):
        _log.info(f"{files.first.path}: {choice.describe()}")
        opened.append(Opened(team, source, files.id_name, drops, keeps_boxes))
        if count := len(opened[-1].numbering.dropped):
            _log.info(f"dropped {count:,} of {opened[-1].total_rows:,} rows for missing values")
            facts["dropped"] = facts.get("dropped", 0) + count
    return opened
