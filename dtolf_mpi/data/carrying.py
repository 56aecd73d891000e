"""Choosing the user's columns that results carry, and loading them."""

import logging
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.data.blocks import even_starts
from dtolf_mpi.data.carried_columns import settle_columns
from dtolf_mpi.data.ids import IdColumn
from dtolf_mpi.data.offers import Offer, has_other_columns, offers_of
from dtolf_mpi.data.parts import Part
from dtolf_mpi.data.rereading import buffer_bytes, read_again
from dtolf_mpi.data.selection import Selection
from dtolf_mpi.errors import InputError, listing
from dtolf_mpi.io import libraries
from dtolf_mpi.io.output import Block, why_not_held
from dtolf_mpi.io.reader import HEAD_ROWS
from dtolf_mpi.parallel.job import Job

_log = logging.getLogger(__name__)

_COPIES = 2  # of a list's cells, while they are fetched
STDOUT = Path("-")  # as an output, it stands for a printed table


def parse_carry(given: Any, carries_all: bool) -> tuple[str, ...] | None:
    """Return the names that were asked for, or None for all."""
    if given is None or (isinstance(given, str) and given in ("all", "none")):
        return None if given == "all" or (given is None and carries_all) else ()
    several = given.split(",") if isinstance(given, str) else given
    names = several if isinstance(several, Iterable) else [several]
    return tuple(" ".join(str(name).split()) for name in names)


class Carrier:
    """The columns that each input of a run carries. Everything here is collective."""

    def __init__(
        self,
        job: Job,
        selections: Sequence[Selection],
        asked: tuple[str, ...] | None,
        outputs: Sequence[Path],
    ) -> None:
        """Check the names. Each of the `outputs` must hold them; a result in Python has none."""
        self._job, self._selections, self._asked, self._outputs = job, selections, asked, outputs
        self._whole: dict[int, dict[str, IdColumn]] = {}
        self._chosen: list[dict[str, Offer]] | None = None
        with job.team.collective_errors():
            has_others = asked is None and any(
                has_other_columns(part, each.source)
                for each in selections
                for part in self._own_parts(each)
            )
        # A plain array needs no Arrow, unless a long result turns out to carry its coordinates.
        if job.team.reduce(int(has_others or bool(asked))):
            self._chosen = self._choose()

    def require_memory(self) -> None:
        """Refuse now what would not fit after the search."""
        pairs = zip(self._selections, self._chosen or (), strict=False)
        size = max((buffer_bytes(selection, names) for selection, names in pairs), default=0)
        if size := int(self._job.team.reduce(size, "MAX")):
            self._job.budget.require(size, "reading the columns to carry (see --carry)")

    def require_list(self, starts: Ints, length: int) -> None:
        """Refuse now a list that would not fit, if its cells are like those of the first rows."""
        length, offers = min(length, int(starts[-1])), self._unlisted(0)
        if offers and length > HEAD_ROWS:  # for a shorter one, this would double the reading
            self._require_cells(length, self._load(0, offers, starts, np.arange(HEAD_ROWS)))

    def columns_at(self, side: int, starts: Ints, rows: Ints, is_all: bool) -> Block:
        """Return the columns, but for coordinates, of rows that are the same on every rank.

        Unless this `is_all` of a list, every row is read once, so that all blocks get one type.
        """
        if not (offers := self._unlisted(side)):
            return {}
        if not is_all:
            if side not in self._whole:
                self._whole[side] = self._load(side, offers, starts, None)
            return {name: column.fetch(rows) for name, column in self._whole[side].items()}
        # With the first rows of text, the types depend less on which rows are listed.
        is_text = self._selections[side].source.schema.is_text
        wanted = np.union1d(rows, np.arange(min(HEAD_ROWS if is_text else 1, starts[-1])))
        columns, places = self._load(side, offers, starts, wanted), wanted.searchsorted(rows)
        self._require_cells(len(rows), columns)
        return {name: column.fetch(places) for name, column in columns.items()}

    def whole_columns(self, side: int, starts: Ints) -> dict[str, IdColumn]:
        """Return the columns of all rows, of which rank r holds those from `starts[r]` on."""
        if self._asked == () or side >= len(self._selections):
            return {}
        if self._chosen is None:
            counted = libraries.growth_bytes()
            self._chosen = self._choose()
            # The budget was made before this import, so it lacks the library's own size too.
            added = int(self._job.team.reduce(libraries.growth_bytes() - counted, "MAX"))
            self._job.budget.set_aside(2 * added)
            self._job.budget.require(0, "carrying the columns (see --carry)")
        return self._load(side, self._chosen[side], starts, None) if self._chosen[side] else {}

    def _unlisted(self, side: int) -> dict[str, Offer]:
        chosen = self._chosen[side] if self._chosen else {}
        return {name: offer for name, offer in chosen.items() if not offer.is_listed}

    def _require_cells(self, rows: int, columns: dict[str, IdColumn]) -> None:
        size = _COPIES * rows * sum(column.row_bytes for column in columns.values())
        self._job.budget.require(size, "carrying the columns of so long a list (see --carry)")

    def _load(
        self, side: int, offers: dict[str, Offer], starts: Ints, wanted: Ints | None
    ) -> dict[str, IdColumn]:
        job, selection = self._job, self._selections[side]
        is_verbatim = {path.suffix.lower() for path in self._outputs} == {".csv"}
        with job.monitor.phase("read"):
            tables = read_again(job, selection, list(offers), starts, wanted, is_verbatim)
            own_starts = starts if wanted is None else wanted.searchsorted(starts)
            kinds = {name: offer.kind for name, offer in offers.items()}
            return settle_columns(job, tables, own_starts, kinds)

    def _choose(self) -> list[dict[str, Offer]]:
        team, offered = self._job.team, list(map(self._offers, self._selections))
        with team.collective_errors():
            if self._asked is not None:
                offered = self._named(offered, self._asked)
            offered = [
                {name: offer for name, offer in offers.items() if name not in each.source.shown_ids}
                for each, offers in zip(self._selections, offered, strict=True)
            ]
            unheld = {
                name: why
                for offers in offered
                for name, offer in offers.items()
                for path in self._outputs
                if (why := why_not_held(path, offer.kind, offer.is_vector))
            }
            told = listing(f"{name!r} ({why})" for name, why in unheld.items())
            if unheld and self._asked is not None:
                raise InputError(f"only a .parquet output can carry {told}")
        if unheld:
            _log.info(f"not carried, since only a .parquet output could hold it: {told}")
        return [{name: own[name] for name in own if name not in unheld} for own in offered]

    def _offers(self, selection: Selection) -> dict[str, Offer]:
        """Return the columns of all files, or of all ranks' tables, as the first has them."""
        team, offers = self._job.team, dict[str, Offer]()
        with team.collective_errors():
            parts = self._own_parts(selection)
            own = [offers_of(part, selection.source) for part in parts]
            unreadable = [name for part in parts for name in part.reader.unreadable_columns()]
        if (lost := dict.fromkeys(chain(*team.allgather(unreadable)))) and self._asked is None:
            _log.info(f"not carried, since it cannot be read by row: {listing(map(repr, lost))}")
        for table in chain(*team.allgather(own)):
            offers |= {name: offer for name, offer in table.items() if name not in offers}
        return offers

    def _own_parts(self, selection: Selection) -> list[Part]:
        """Not collective. Ranks share the files, since looking at one's columns may open it."""
        if not selection.source.paths:
            return selection.parts
        team = self._job.team
        start, stop = even_starts(len(selection.parts), team.size)[team.rank : team.rank + 2]
        return selection.parts[start:stop]

    def _named(
        self, offered: list[dict[str, Offer]], asked: Sequence[str]
    ) -> list[dict[str, Offer]]:
        """Not collective. With two inputs, a name may be in either."""
        chosen: list[dict[str, Offer]] = [{} for _ in offered]
        for name in asked:
            found = [
                _find(name, offers, selection)
                for offers, selection in zip(offered, self._selections, strict=True)
            ]
            if not any(found):
                labels = " or ".join(each.choice.schema.label for each in self._selections)
                known = listing(map(repr, dict.fromkeys(n for own in offered for n in own)))
                raise InputError(f"there is no column {name!r} to carry in {labels}, only {known}")
            for own, more in zip(chosen, found, strict=True):
                own |= more
        return chosen


def _find(name: str, offers: dict[str, Offer], selection: Selection) -> dict[str, Offer]:
    """Find columns as `--columns` does. A member of a vector or a record brings all of it."""
    alike = [name] if name in offers else [each for each in offers if each.lower() == name.lower()]
    if len(alike) == 1:
        return {alike[0]: offers[alike[0]]}
    schema = selection.choice.schema
    try:
        wanted = {schema.names[column] for column in schema.find([name])}
    except InputError:
        return {}
    return {name: offer for name, offer in offers.items() if not wanted.isdisjoint(offer.members)}
