"""Passing blocks to the one rank that writes, so that it never holds more than one."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from dtolf_mpi.parallel.team import Team

T = TypeVar("T")


def stream_to_root(
    team: Team,
    owners: Iterable[int],
    own_blocks: Iterator[T],
    consume: Callable[[Iterator[T]], None],
) -> None:
    """Collective. Rank 0 consumes every block in turn; `owners` names the rank that has each."""

    def arrivals() -> Iterator[T]:
        for owner in owners:
            yield team.comm.recv(source=owner) if team.comm and owner else next(own_blocks)

    if team.comm and team.rank:
        for block in own_blocks:
            team.comm.ssend(block, dest=0)  # waits for the writer, so blocks cannot pile up there
    else:
        consume(arrivals())
