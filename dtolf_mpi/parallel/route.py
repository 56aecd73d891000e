"""Moving per-item arrays between ranks with Alltoallv, in rounds of bounded size."""

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.parallel.team import Team, datatype_of

# Also keeps every count and displacement far below 2^31, the limit of some MPI libraries.
ROUND_BYTES = 2**26


class Route:
    """Who gets each item. Built once, it carries any array with one row an item.

    Each rank has `slots` inboxes, and destination d is slot `d % slots` of rank `d // slots`. An
    item whose destination lies beyond the last rank stays behind. All methods are collective.
    """

    def __init__(self, team: Team, destinations: Array, slots: int = 1) -> None:
        self._team, self._slots = team, slots
        inboxes = team.size * slots
        outgoing = np.bincount(destinations, minlength=inboxes)[:inboxes].reshape(-1, slots)
        self._order = np.argsort(destinations, kind="stable")[: outgoing.sum()]
        self._incoming = outgoing.copy()
        self._to_ranks = outgoing.sum(axis=1)
        if team.comm:
            team.comm.Alltoall(outgoing, self._incoming)
        self._busiest = int(team.reduce(max(outgoing.sum(), self._incoming.sum()), "MAX"))

    def deliver(self, values: Array) -> list[Array]:
        """What each of this rank's slots receives, in the same order on every call."""
        inboxes: list[list[Array]] = [[values[:0]] for _ in range(self._slots)]
        for slot, piece in self.pieces(values):
            inboxes[slot].append(piece)
        return [np.concatenate(pieces) for pieces in inboxes]

    def pieces(self, values: Array) -> list[tuple[int, Array]]:
        """As `deliver`, but as (slot, values) from one sender at a time, which saves a copy."""
        received = self._exchange(np.take(values, self._order, axis=0))
        counts = self._incoming.ravel()
        stops = np.cumsum(counts)
        return [
            (inbox % self._slots, received[stops[inbox] - counts[inbox] : stops[inbox]])
            for inbox in np.flatnonzero(counts).tolist()
        ]

    def _exchange(self, ordered: Array) -> Array:
        if not self._team.comm:
            return ordered
        from_ranks = self._incoming.sum(axis=1)
        received = np.empty((from_ranks.sum(), *ordered.shape[1:]), ordered.dtype)
        width = ordered.itemsize * int(np.prod(ordered.shape[1:]))
        leaving = len(ordered) - self._to_ranks[self._team.rank]
        self._team.monitor.record_sent(leaving * width)
        rounds = -(-self._busiest * width // ROUND_BYTES)
        with datatype_of(width) as row:
            for number in range(rounds):
                taken, sent = _share(self._to_ranks, number, rounds)
                placed, due = _share(from_ranks, number, rounds)
                outbox = ordered[taken]
                inbox = (
                    received
                    if rounds == 1
                    else np.empty_like(received, shape=(due.sum(), *received.shape[1:]))
                )
                self._team.comm.Alltoallv([_bytes(outbox), sent, row], [_bytes(inbox), due, row])
                received[placed] = inbox
        return received


class Lookup:
    """Asking for items by number, where rank r holds those from `starts[r]` on. Collective."""

    def __init__(self, team: Team, numbers: Ints, starts: Ints) -> None:
        holders = np.searchsorted(starts[1:], numbers, side="right")
        there = Route(team, holders)
        self._order = np.argsort(holders, kind="stable")
        self.asked = there.deliver(numbers)[0] - starts[team.rank]  # of this rank's own items
        self._back = Route(team, there.deliver(np.full(len(numbers), team.rank))[0])

    def answer(self, values: Array) -> Array:
        """Give a value for each of `asked`, and get one for each of this rank's `numbers`."""
        arrived = self._back.deliver(values)[0]
        answers = np.empty_like(arrived)
        answers[self._order] = arrived
        return answers


def _share(counts: Ints, number: int, rounds: int) -> tuple[Ints | slice, Ints]:
    """The positions and counts of one round's even share of each rank's items."""
    if rounds == 1:
        return slice(None), counts
    before = counts * number // rounds
    share = counts * (number + 1) // rounds - before
    shift = np.cumsum(counts) - counts + before - (np.cumsum(share) - share)
    return np.arange(share.sum()) + np.repeat(shift, share), share


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
