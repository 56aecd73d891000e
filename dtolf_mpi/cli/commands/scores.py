"""`dtolf scores`."""

from argparse import Namespace
from collections.abc import Iterator

from dtolf_mpi.cli.commands.steps import is_hdf5, start, write_every_row
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.io.output import Block
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.results.columns import beside
from dtolf_mpi.results.outliers import score_columns
from dtolf_mpi.runs.outliers import list_scores


def scores(job: Job, arguments: Namespace) -> None:
    run = start(job, arguments, Settings)
    found, rows, each_k = list_scores(run), run.datasets[0], run.settings.each_k

    def own_blocks() -> Iterator[tuple[int, Block]]:
        for numbers, (lof,) in found:
            table = {} if is_hdf5(run) else {"row": numbers}
            table |= score_columns(dict(zip(each_k, lof.T.copy(), strict=True)))
            ids = {name: column.take(numbers) for name, column in rows.ids.items()}
            yield int(numbers[0]), beside(table, ids)

    write_every_row(run, own_blocks(), len(each_k))
