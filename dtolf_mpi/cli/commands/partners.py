"""Writing the results of `match` and `dedup`."""

from collections.abc import Iterator

from dtolf_mpi.cli.commands.steps import write_list
from dtolf_mpi.io.output import Block
from dtolf_mpi.runs.partners import OwnTables
from dtolf_mpi.runs.run import Run, S


def write_own_tables(run: Run[S], found: OwnTables) -> None:
    """Collective. Write or print all ranks' blocks in order, and finish the run."""
    team, own = run.job.team, (block for _, block in found.tables.drain())

    def blocks() -> Iterator[Block]:
        for rank, sizes in enumerate(found.sizes):
            for size in sizes:
                yield from filter(None, team.gather(next(own) if rank == team.rank else None))
                run.job.monitor.advance(size)

    write_list(run, blocks(), sum(map(sum, found.sizes)))
