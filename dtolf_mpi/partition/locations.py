"""Distinct points with the rows that they stand for."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Ints, ranges


class Members(NamedTuple):
    """Location i stands for `rows[runs[i] : runs[i + 1]]`, and for any copies left behind."""

    rows: Ints
    runs: Array

    @staticmethod
    def of_sizes(rows: Ints, sizes: Array) -> "Members":
        return Members(rows, np.concatenate([[0], np.cumsum(sizes)]))

    @property
    def sizes(self) -> Ints:
        return np.subtract(self.runs[1:], self.runs[:-1], dtype=np.int64)

    @property
    def has_copies(self) -> bool:
        return len(self.rows) >= len(self.runs)

    @property
    def first_rows(self) -> Ints:
        """The first row of each location. The members must be `ascending`."""
        return self.rows[self.runs[:-1]] if self.has_copies else self.rows

    def take(self, points: Ints, most: int | None = None) -> "Members":
        """Return the members of the locations `points`, each cut to its first `most` rows."""
        if not self.has_copies:
            return Members(self.rows[points], np.arange(len(points) + 1))
        starts, most = self.runs[points], min(most or len(self.rows), len(self.rows))
        places, runs = ranges(starts, np.minimum(self.runs[points + 1], starts + most))
        return Members(self.rows[places], runs)

    def ascending(self) -> "Members":
        """Return these members with each location's rows sorted."""
        runs = self.runs.astype(np.int64, copy=False)
        if not self.has_copies:
            return Members(self.rows, runs)
        repeated = np.flatnonzero(self.sizes > 1)
        copies_of = Members(np.arange(len(self.rows)), runs).take(repeated)
        owners, rows = np.repeat(np.arange(len(repeated)), copies_of.sizes), self.rows.copy()
        rows[copies_of.rows] = group_rows(owners, rows[copies_of.rows], len(repeated)).rows
        return Members(rows, runs)


def group_rows(owners: Array, rows: Ints, locations: int) -> Members:
    """Put each row under the location that owns it, in ascending order."""
    span = int(rows.max(initial=0)) + 1
    keys = np.sort(owners.astype(np.int64) * span + rows)
    return Members.of_sizes(keys % span, np.bincount(owners, minlength=locations))


class Locations(NamedTuple):
    points: Array  # (location, column)
    members: Members

    def take(self, chosen: Ints) -> "Locations":
        return Locations(self.points[chosen], self.members.take(chosen))
