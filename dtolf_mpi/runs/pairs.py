"""A run that lists close pairs. All of it is collective."""

from collections.abc import Iterator
from itertools import chain

from dtolf_mpi.data.ids import rows_at_once
from dtolf_mpi.io.output import Block
from dtolf_mpi.pairs.forest import Forest
from dtolf_mpi.pairs.top_pairs import PairSettings, find_pairs
from dtolf_mpi.results.columns import beside
from dtolf_mpi.runs.report import REPORTED, Findings, rows_for_report, write_report
from dtolf_mpi.runs.run import Run, warn
from dtolf_mpi.search.collector import row_offsets


def list_pairs(
    run: Run[PairSettings], is_for_all: bool, forest: Forest | None = None
) -> tuple[int, Iterator[Block]]:
    """Their count, and their blocks. Only rank 0 gets those, unless it `is_for_all`.

    Any `forest` gets the pairs as they pass.
    """
    run.load_carried()
    kept = rows_for_report(run)
    found = find_pairs(run.datasets, run.settings, bool(kept), holds_all=is_for_all)
    count, blocks, search, is_cut_in_tie = found
    if is_cut_in_tie:
        warn(run.job, "the list ends inside a tie: more pairs are as close as the last one")
    first = next(blocks)
    if kept:
        head = {name: values[:REPORTED] for name, values in first.items()}
        ends = [head["row_a"], head["row_b"]]
        table = _as_reported(run, head, is_for_all)
        write_report(run, kept, search, Findings(table, count, ends, "distance"))
    step = min(rows_at_once(rows.ids) for rows in run.datasets)

    def tables() -> Iterator[Block]:
        for block in chain([first], blocks):
            if forest:
                forest.add(block["row_a"], block["row_b"] + row_offsets(run.datasets)[-1])
            for start in range(0, max(len(block["row_a"]), 1), step):
                piece = {name: values[start : start + step] for name, values in block.items()}
                yield _as_reported(run, piece, is_for_all)
            run.job.monitor.advance(len(block["row_a"]))

    return count, tables()


def _as_reported(run: Run[PairSettings], pairs: Block, is_for_all: bool) -> Block:
    """The pairs in the inputs' own row numbers, and with their ids."""
    a, b = run.datasets[0], run.datasets[-1]
    table = {n: v if is_for_all or not run.job.team.rank else v[:0] for n, v in pairs.items()}
    row_a, row_b = a.numbering.reported(table["row_a"]), b.numbering.reported(table["row_b"])
    ids = a.fetch_ids(row_a, "_a") | b.fetch_ids(row_b, "_b")
    return beside({**table, "row_a": row_a, "row_b": row_b}, ids)
