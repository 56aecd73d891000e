"""The public functions."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.source import ArraySource
from dtolf_mpi.lof.job import rank_outliers, score_rows
from dtolf_mpi.lof.settings import Settings, check_positive
from dtolf_mpi.parallel.launcher import refuse_lone_copies
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.share import Share, read_own

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@dataclass(frozen=True, eq=False)
class Outliers:
    """The top list, highest score first. Each field has one entry an outlier."""

    row: Ints
    lof: Floats
    k_distance: Floats
    copies: Ints
    coordinates: Floats  # (outlier, column)

    def __len__(self) -> int:
        return len(self.row)


def top_outliers(
    points: ArrayLike,
    k: int = 20,
    top: int | str = 100,
    comm: "Intracomm | None" = None,
    *,
    duplicates: str = "distinct",
    threads: int | None = None,
) -> Outliers:
    """The `top` locations by Local Outlier Factor, exactly.

    Args:
        points: real numbers, shaped (row, column).
        k: the neighbours that define a density.
        top: how many to list, or a share of the rows such as "0.1%".
        comm: makes the call collective. Each rank passes its own rows, which are numbered in rank
            order, and every rank gets the whole list.
        duplicates: "distinct" counts locations towards k; "count" counts rows, as textbooks do.
        threads: per rank. By default, the cores that this process was given.

    Raises:
        InputError: on every rank, for a bad argument or value.
    """
    team = _team(comm)
    with _same_on_all_ranks(team, k, top, duplicates):
        source, settings, wanted = ArraySource(points), Settings(k, duplicates), parse_top(top)
        use_threads(team, threads)
    return find_outliers(team, read_own(team, source), settings, wanted)


def lof_scores(
    points: ArrayLike,
    k: int = 20,
    comm: "Intracomm | None" = None,
    *,
    duplicates: str = "distinct",
    threads: int | None = None,
) -> Floats:
    """The Local Outlier Factor of every row, exactly; with `comm`, of this rank's rows.

    The arguments are those of `top_outliers`.
    """
    team = _team(comm)
    with _same_on_all_ranks(team, k, duplicates):
        source, settings = ArraySource(points), Settings(k, duplicates)
        use_threads(team, threads)
    return score_rows(team, read_own(team, source), settings)


def find_outliers(team: Team, share: Share, settings: Settings, top: int | Fraction) -> Outliers:
    """Collective. `top_outliers` for rows that are already read."""
    length = top if isinstance(top, int) else math.ceil(top * share.total_rows)
    records = rank_outliers(team, share, settings, length)
    return Outliers(**{name: records[name].copy() for name in records.dtype.names or ()})


def parse_top(top: int | str) -> int | Fraction:
    """A count, or a share of the rows."""
    if not isinstance(top, str):
        return check_positive("top", top)
    if re.fullmatch(r"[-+]?[0-9]{1,30}", top):
        return check_positive("top", int(top))
    if re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE]-?[0-9]{1,2})?%", top):
        share = Fraction(top[:-1]) / 100
        if 0 < share <= 1:
            return share
    raise InputError(f"top must be a count of at least 1, or a share such as 0.1%, not {top!r}")


def use_threads(team: Team, threads: int | None) -> None:
    if threads is not None:
        team.threads = check_positive("threads", threads)


def _team(comm: "Intracomm | None") -> Team:
    if comm is not None:
        refuse_lone_copies()
    return Team(comm, shared_errors=Exception)  # a library may not abort its caller's job


@contextmanager
def _same_on_all_ranks(team: Team, *arguments: object) -> Iterator[None]:
    with team.agreeing():
        yield
    first = team.broadcast(arguments)
    with team.agreeing():
        if arguments != first:
            raise InputError(f"rank {team.rank} passed {arguments}, but rank 0 passed {first}")
