"""Finding the table in a file that holds several named arrays, as HDF5 and .npz files do."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import is_real
from dtolf_mpi.errors import Answer, InputError, Question, listing
from dtolf_mpi.io.arrays import is_table
from dtolf_mpi.io.names import angle_pairs
from dtolf_mpi.io.reader import Hints


class Entry(NamedTuple):
    """An array in the file. An array of shape (n, 1) is listed with the shape (n,)."""

    name: str  # with slashes between groups
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    dimension: str = ""  # the name of its rows' axis, where the file has such names

    @property
    def is_column(self) -> bool:
        return len(self.shape) == 1 and not self.dtype.names

    @property
    def short_name(self) -> str:
        return posixpath.basename(self.name)

    def __str__(self) -> str:
        kind = "records" if self.dtype.names else self.dtype
        return f"{self.name!r} ({' x '.join(map(str, self.shape))}, {kind})"


def column_sets(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Group the 1-D arrays that could form one table, under the name that selects each set.

    A set is named after its group. If a group has several sets, the names are "group:axis".
    """
    groups: defaultdict[str, dict[str, list[Entry]]] = defaultdict(dict)
    for entry in entries:
        if entry.is_column:
            axis = entry.dimension or str(entry.shape[0])
            groups[posixpath.dirname(entry.name) or "/"].setdefault(axis, []).append(entry)
    return {
        group if len(sets) == 1 else f"{group}:{axis}": columns
        for group, sets in groups.items()
        for axis, columns in sets.items()
        if any(is_real(column.dtype) for column in columns)
    }


def only_table(
    label: str,
    entries: Sequence[Entry],
    hints: Hints,
    frames: Sequence[str] = (),
    are_peers: bool = False,
) -> str:
    """Return the name of the file's only table (array, frame or column set), or ask which.

    A flat array beside a wide one is more likely its labels than the points, unless the format
    says that all arrays `are_peers`, as NetCDF's variables are.
    """
    # A dimension's own values are an axis of other arrays, and no table by themselves.
    axes = [entry for entry in entries if entry.is_column and entry.short_name == entry.dimension]
    sets = {n: own for n, own in column_sets(entries).items() if len(own) > 1 or own[0] not in axes}
    wide = {e.name: e.shape[0] for e in entries if is_table(e.shape, e.dtype) and not e.is_column}
    names = {name: [column.short_name for column in sets[name]] for name in sets}
    holders = [name for name in sets if hints.columns and set(hints.columns) <= set(names[name])]
    if len(holders) == 1 and not frames:
        return holders[0]
    if angle_pairs([axis.short_name for axis in axes]) and not sets:
        raise InputError(
            f"{label} holds a grid, and no table of points; it holds {listing(map(str, entries))}"
        )
    places = [name for name in sets if angle_pairs(names[name])]
    rivals = [name for name, own in sets.items() if _is_rival(own, wide.values())]
    tables = [*frames, *wide]
    if len(tables) == 1 and not (places or rivals or (are_peers and sets)):
        return tables[0]
    # A lone flat array is a table of one unnamed column.
    choices = [name if len(sets[name]) > 1 else sets[name][0].name for name in sets]
    others = [e for e in entries if e not in axes and all(e not in own for own in sets.values())]
    if not tables and len(sets) == 1 and not others:
        return choices[0]
    held = listing([*(f"the frame {name!r}" for name in frames), *map(str, entries)])
    if not tables and not sets:
        raise InputError(f"{label} has no table of real numbers; it holds {held or 'no datasets'}")
    lengths = wide | {
        each: sets[name][0].shape[0] for each, name in zip(choices, sets, strict=True)
    }
    offers = list(dict.fromkeys([*places, *tables, *choices]))
    with_ids = [n for n in offers if n in frames or id_entries(entries, n, lengths[n], hints)]
    answers = (
        Answer({"dataset": name}, f"for {listing(names[name])}" if name in sets else "")
        for name in (with_ids if hints.ids and with_ids else offers)
    )
    raise Question(f"{label} holds {held}", *answers)


def _is_rival(columns: list[Entry], wide_rows: Collection[int]) -> bool:
    """Return whether 1-D arrays look like a table, rather than a 2-D array's labels or weights.

    Labels and weights have at most one column of floats, and as many rows as their array.
    """
    fractions = sum(column.dtype.kind == "f" for column in columns)
    return fractions > 1 or (len(columns) > 1 and columns[0].shape[0] not in wide_rows)


def columns_named(label: str, entries: Sequence[Entry], name: str) -> list[Entry]:
    """Return the set of columns that `name` selects."""
    sets, name = column_sets(entries), name.strip("/") if name.strip("/")[:1].isalnum() else name
    if name in sets:
        return sets[name]
    parts = [each for each in sets if each.rpartition(":")[0] == name]
    if parts:
        answers = (
            Answer({"dataset": part}, f"for {listing(entry.short_name for entry in sets[part])}")
            for part in parts
        )
        raise Question(f"{label}: the columns of the group {name!r} differ in length", *answers)
    held = listing(map(str, entries)) or "no datasets"
    raise InputError(f"{label} has no dataset {name!r}; it holds {held}")


def id_entries(entries: Sequence[Entry], table: str, rows: int, hints: Hints) -> dict[str, Entry]:
    """Find the 1-D arrays that `--id` names, in the table's group or by their full path."""
    flat = {entry.name: entry for entry in entries if entry.is_column and entry.shape[0] == rows}
    places = {name: posixpath.join(posixpath.dirname(table), name) for name in hints.ids}
    found = {n: flat.get(at.lstrip("/"), flat.get(n.lstrip("/"))) for n, at in places.items()}
    return {name: entry for name, entry in found.items() if entry}
