"""Letting each unordered pair of blocks meet once, while a rank hosts one visitor at a time."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import product
from typing import Any, Generic, NamedTuple, TypeVar

from dtolf_mpi.parallel.team import Team

T = TypeVar("T")


class Errand(NamedTuple, Generic[T]):
    """What a visitor learns, and how its block at home takes that in."""

    report: Callable[[T], Any]
    deliver: Callable[[T, Any], object]


def one_blas_thread() -> AbstractContextManager[object]:
    """Our own threads fill the cores."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def meet_all(
    team: Team,
    hosts: Sequence[T],
    meet: Callable[[T, T], None],
    guests: Sequence[T] | None = None,
    errand: Errand[T] | None = None,
    between_steps: Callable[[], object] = lambda: None,
) -> None:
    """Collective. Call `meet(host, guest)` for all ranks' `hosts` with all ranks' `guests`.

    With no `guests`, hosts meet each other once and themselves, as `meet(host, host)`. A visitor is
    a pickled copy.
    """
    count = len(hosts)
    at_home: Iterable[tuple[T, T]]
    if guests is None:  # nearest first, as a block's own points set its first limits
        at_home = ((hosts[i], hosts[i + gap]) for gap in range(count) for i in range(count - gap))
    else:
        at_home = ((host, guest) for guest in guests for host in hosts)
    travellers = hosts if guests is None else guests
    shifts = range(1, team.size // 2 + 1 if guests is None else team.size)
    visits = list(product(shifts, range(int(team.reduce(len(travellers), "MAX")))))

    def hosts_for(shift: int, number: int) -> Sequence[T]:
        if guests is None and 2 * shift == team.size:
            # These two ranks visit each other, so each holds half of their meetings.
            return hosts[(number + (team.rank >= shift)) % 2 :: 2]
        return hosts

    def hold(host: T, guest: T) -> None:
        meet(host, guest)
        team.monitor.advance()

    team.monitor.done = 0
    team.monitor.steps = sum(len(hosts_for(*visit)) for visit in visits)
    team.monitor.steps += count * (count + 1) // 2 if guests is None else count * len(guests)
    background = ThreadPoolExecutor(1)  # its thread ends with it, and no error waits for that

    def step(meetings: Iterable[tuple[T, T]], number: int) -> list[T]:
        """Hold the meetings while the visitor of visit `number` travels. Returns it, if any."""
        work = background.submit(team.run_tasks, lambda pair: hold(*pair), meetings)
        arrival = []
        for shift, traveller in visits[number : number + 1]:
            arrival = team.shift(list(travellers[traveller : traveller + 1]), shift)
        with team.collective_errors():
            work.result()
        between_steps()
        return arrival

    with one_blas_thread():
        step(at_home, len(visits))  # first, so that visitors bring tight limits along
        arrival = step((), 0)
        for number, (shift, traveller) in enumerate(visits, 1):
            visitors = arrival
            arrival = step(product(hosts_for(shift, traveller), visitors), number)
            if errand:
                for report in team.shift(list(map(errand.report, visitors)), -shift):
                    errand.deliver(travellers[traveller], report)
