"""Closest pairs of signatures, in passes that reach ever farther until the top list is full.

Bands need the distance before they can divide, and a few near-duplicates may be spread over all
ranks, so that no rank could find that distance alone.
"""

from collections.abc import Sequence

import numpy as np

from dtolf_mpi.blocks.schedule import meet_all
from dtolf_mpi.pairs import bands
from dtolf_mpi.pairs.bands import BandJoin, Branch, Pass, work_left
from dtolf_mpi.pairs.collector import Collector
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.pairs.signatures import Fields
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.buckets import buckets_per_rank, fill_buckets
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.partition.share import Share

_BUCKET_BYTES = 2**27
_PARTITION_SIGNATURES = 2**18


def join_signatures(
    shares: Sequence[Share], fields: Fields, settings: PairSettings, collector: Collector
) -> None:
    """Collective. Empties `shares`: one input, or the two whose crossing pairs are wanted."""
    team, rows = shares[0].team, sum(share.total_rows for share in shares)
    with team.monitor.phase("partition"):
        trial = _Trial(shares, fields)
        per_rank = settings.partitions_per_rank
        inputs = [
            fill_buckets(share, per_rank or buckets_per_rank(share, _BUCKET_BYTES), first_row)
            for share, first_row in zip(shares, (0, shares[0].total_rows), strict=False)
        ]
        threads = int(team.reduce(team.threads, "MAX"))
        slots = per_rank or threads * (rows // (team.size * threads * _PARTITION_SIGNATURES) + 1)
    with team.monitor.phase("meetings"):
        above, engines = -1, set()
        if len(inputs) == 1:
            above = 0  # equal signatures are one location
            for bucket in inputs[0]:
                collector.add_copies(bucket.members)
        collector.share(team)
        while above < (farthest := int(min(collector.limit, fields.positions))):
            most = min(_next_reach(above), farthest) if collector.top else farthest
            branches = trial.root.divide(fields, most)
            engine = trial.choose_engine(branches, settings.engine)
            # Where bands save nothing, all pairs get compared, so one pass must do.
            search = Pass(fields, trial.root, above, most if engine else farthest, collector)
            if engine == "boxes":
                _meet_by_band(team, inputs, branches, slots, search)
            else:
                _meet_by_bucket(team, inputs, search)
            above = search.most
            engines.add(engine or "blocks")
    team.monitor.facts["engine"] = " and ".join(sorted(engines)) or "blocks"


def _next_reach(above: int) -> int:
    """The first passes cost about the same; later, each bit more roughly doubles the work."""
    return max(3, above + 1 + above // 6) if above > 0 else 1


class _Trial:
    """Random pairs from a sample on rank 0, which show what the bands would save. Collective."""

    def __init__(self, shares: Sequence[Share], fields: Fields) -> None:
        self._team, root = shares[0].team, None
        self._words = fields.words * sum(share.total_rows for share in shares)
        samples = [np.unique(share.sample(1024), axis=0) for share in shares]
        if self._team.rank == 0:
            random = np.random.default_rng(0)
            a, b = (random.choice(sample, 4096) for sample in (samples[0], samples[-1]))
            self._sample, self._unequal = np.concatenate(samples), a ^ b
            root = Branch.root(fields, self._unequal[:256])
        self.root: Branch = self._team.broadcast(root)  # type: ignore[assignment]

    def choose_engine(self, branches: list[Branch], engine: str) -> str | None:
        """None if the bands save no work; boxes unless a band's value would crowd a rank."""
        team, choice = self._team, None
        few = self._words < len(branches) * bands.COMPARISONS_PER_SORT and engine != "boxes"
        if team.rank == 0 and branches and not few and work_left(branches, self._unequal) < 0.5:
            keys = (branch.keys(self._sample, np.arange(len(self._sample))) for branch in branches)
            commonest = max(np.unique(key, return_counts=True)[1].max() for key in keys)
            even = commonest <= max(2, len(self._sample) / (8 * team.size))
            choice = engine if engine != "auto" else "boxes" if even else "blocks"
        return team.broadcast(choice)


def _meet_by_band(
    team: Team, inputs: list[list[Locations]], branches: list[Branch], slots: int, search: Pass
) -> None:
    """Collective. The first division is between ranks: equal bands share a partition."""

    def send(bucket: Locations, branch: Branch) -> list[Locations]:
        keys = branch.keys(bucket.points, np.arange(len(bucket.points)))
        team.monitor.count("sent", len(keys))
        return bucket.send(team, (keys & 0xFFFFFFF) % (team.size * slots), slots)

    def join(branch: Branch, *sides: Sequence[Locations]) -> None:
        joined = [Locations.joined(parts) for parts in sides]
        BandJoin(joined[0], joined[-1], search).run(branch)

    team.monitor.done, team.monitor.steps = 0, len(branches)
    for branch in branches:
        sides = [
            zip(*[send(bucket, branch) for bucket in buckets], strict=True) for buckets in inputs
        ]
        with team.agreeing():
            team.map(join, [branch] * slots, *sides)
        search.collector.share(team)
        team.monitor.advance()


def _meet_by_bucket(team: Team, inputs: list[list[Locations]], search: Pass) -> None:
    """Collective. Each bucket group once."""

    def meet(a: Locations, b: Locations) -> None:
        BandJoin(a, b, search).run(search.root)

    guests = inputs[1] if len(inputs) == 2 else None
    meet_all(team, inputs[0], meet, guests, between_steps=lambda: search.collector.share(team))
