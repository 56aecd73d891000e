"""`dtolf scores`."""

from argparse import Namespace
from collections.abc import Iterator

from dtolf_mpi.arrays import Array
from dtolf_mpi.cli.commands.steps import is_hdf5, start, write_every_row
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.io.output import Block
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.results.columns import beside
from dtolf_mpi.results.outliers import score_columns
from dtolf_mpi.runs.outliers import list_scores, ranking_options


def scores(job: Job, arguments: Namespace) -> None:
    run = start(job, Namespace(**ranking_options(vars(arguments), lists=False)), Settings)
    found, rows, each_k = list_scores(run), run.datasets[0], run.settings.each_k

    def own_blocks() -> Iterator[tuple[int, Block]]:
        for numbers, (values,) in found:
            table: dict[str, Array] = {} if is_hdf5(run) else {"row": numbers}
            if run.settings.rank_by == "lof":
                table |= score_columns(dict(zip(each_k, values.T.copy(), strict=True)))
            else:
                table[run.settings.score_name] = values[:, 0]
            ids = {name: column.take(numbers) for name, column in rows.ids.items()}
            yield int(numbers[0]), beside(table, ids)

    write_every_row(run, own_blocks(), run.settings.score_count)
