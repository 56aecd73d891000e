"""The public functions."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dtolf_mpi.arguments import parse_top
from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.source import ArraySource
from dtolf_mpi.lof.job import rank_outliers, score_rows
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.pairs.groups import Groups
from dtolf_mpi.pairs.job import find_pairs
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.parallel.launcher import refuse_lone_copies
from dtolf_mpi.parallel.resources import Resources, use_resources
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.reading import Rows, read_own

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


@dataclass(frozen=True, eq=False)
class Pairs:
    """The closest pairs, nearest first. Each array has one entry a pair."""

    row_a: Ints
    row_b: Ints  # with `against`, a row of that input
    distance: Floats
    euclidean: Floats | None = None  # under lsh
    width: float | None = None  # under lsh, as given or chosen
    crossing: bool = False  # whether `against` was given

    def __len__(self) -> int:
        return len(self.row_a)

    def groups(self) -> dict[str, Ints]:
        """The connected groups: each paired `row`, and as its `group` that group's first row.

        With `against`, `input` is 1 for a row of that input, and 0 otherwise.
        """
        first_b = (int(self.row_a.max(initial=0)) + 1) * self.crossing
        groups = Groups(first_b)
        groups.add(self.row_a, self.row_b)
        return groups.table()


def top_outliers(
    points: ArrayLike,
    k: int = 20,
    top: int | str = 100,
    comm: "Intracomm | None" = None,
    *,
    duplicates: str = "distinct",
    metric: str = "euclidean",
    engine: str = "auto",
    **resources: Unpack[Resources],
) -> Outliers:
    """The `top` locations by Local Outlier Factor, exactly.

    Args:
        points: real numbers, shaped (row, column).
        k: the neighbours that define a density.
        top: how many to list, or a share of the rows such as "0.1%".
        comm: makes the call collective. Each rank passes its own rows, which are numbered in rank
            order, and every rank gets the whole list.
        duplicates: "distinct" counts locations towards k; "count" counts rows, as textbooks do.
        metric: "euclidean", or "cosine" for 1 - cos.
        engine: "boxes" or "blocks", which give the same result. By default, a sample decides.
        threads: per rank. By default, the cores that this process was given.
        memory: a cap on each rank's resident memory, such as "4G", the caller's own data included.
            By default, a share of what is free.
        scratch: the folder for what does not fit.
        checkpoint: a folder for finished work, from which a call that was killed resumes.

    Raises:
        InputError: on every rank, for a bad argument or value.
    """
    team = _team(comm, resources)
    with _same_on_all_ranks(team, k, top, duplicates, metric, engine):
        source, settings, wanted = (
            ArraySource(points),
            Settings(k, duplicates, metric, engine),
            parse_top(top),
        )
    outliers = find_outliers(read_own(team, source), settings, wanted)
    team.checkpoint.discard()
    return outliers


def lof_scores(
    points: ArrayLike,
    k: int = 20,
    comm: "Intracomm | None" = None,
    *,
    duplicates: str = "distinct",
    metric: str = "euclidean",
    engine: str = "auto",
    **resources: Unpack[Resources],
) -> Floats:
    """The Local Outlier Factor of every row, exactly; with `comm`, of this rank's rows.

    The arguments are those of `top_outliers`.
    """
    team = _team(comm, resources)
    with _same_on_all_ranks(team, k, duplicates, metric, engine):
        source, settings = ArraySource(points), Settings(k, duplicates, metric, engine)
    scores = collect_scores(read_own(team, source), settings)
    team.checkpoint.discard()
    return scores


def closest_pairs(
    points: ArrayLike,
    top: int | None = None,
    comm: "Intracomm | None" = None,
    *,
    against: ArrayLike | None = None,
    within: float | None = None,
    metric: str = "euclidean",
    distinct: bool = False,
    hashes: int | None = None,
    width: float | None = None,
    seed: int | None = None,
    engine: str = "auto",
    **resources: Unpack[Resources],
) -> Pairs:
    """The first `top` pairs of rows by (distance, row_a, row_b), exactly.

    Args:
        top: 100 by default, or with `within` no limit.
        against: a second input. Each pair then has one row of `points` and one of it.
        within: list only the pairs up to this distance.
        metric: "euclidean", "cosine", "hamming" (the share of columns that differ), "bits" (the
            bits that differ between packed integers) or "lsh" (hamming between signatures).
        distinct: list each location by its first row only, and no pair at distance 0.
        hashes, width, seed: the signatures of "lsh"; by default 64, chosen from the data, and 0.

    The other arguments are those of `top_outliers`.
    """
    team, options = (
        _team(comm, resources),
        (top, within, metric, distinct, hashes, width, seed, engine),
    )
    with _same_on_all_ranks(team, *options, against is None):
        sources = {"points": ArraySource(points)}
        if against is not None:
            sources["against"] = ArraySource(against)
        settings = PairSettings(*options)
    pairs = collect_pairs([read_own(team, each, name) for name, each in sources.items()], settings)
    team.checkpoint.discard()
    return pairs


def collect_scores(rows: Rows, settings: Settings) -> Floats:
    """Collective. `lof_scores` for rows that are already read."""
    start, stop = rows.starts[rows.team.rank : rows.team.rank + 2]
    rows.team.budget.set_aside(8 * int(np.diff(rows.starts).max()))
    scores = np.empty(stop - start)
    for first, block in score_rows(rows, settings):
        scores[first - start : first - start + len(block)] = block
    return scores


def collect_pairs(shares: list[Rows], settings: PairSettings) -> Pairs:
    """Collective. `closest_pairs` for rows that are already read."""
    blocks = list(find_pairs(shares, settings)[1])
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    return Pairs(
        **columns, width=shares[0].team.monitor.facts.get("width"), crossing=len(shares) == 2
    )


def find_outliers(share: Rows, settings: Settings, top: int | Fraction) -> Outliers:
    """Collective. `top_outliers` for rows that are already read."""
    length = top if isinstance(top, int) else math.ceil(top * share.total_rows)
    records = rank_outliers(share, settings, length)
    return Outliers(**{name: records[name].copy() for name in records.dtype.names or ()})


def _team(comm: "Intracomm | None", resources: Resources) -> Team:
    if comm is not None:
        if not hasattr(comm, "Alltoallv"):
            raise InputError(f"comm must be an mpi4py communicator, not {comm!r}")
        refuse_lone_copies()
    team = Team(comm, shared_errors=Exception)  # a library may not abort its caller's job
    use_resources(team, **resources)
    return team


@contextmanager
def _same_on_all_ranks(team: Team, *arguments: object) -> Iterator[None]:
    with team.agreeing():
        yield
    first = team.broadcast(arguments)
    with team.agreeing():
        if arguments != first:
            raise InputError(f"rank {team.rank} passed {arguments}, but rank 0 passed {first}")
