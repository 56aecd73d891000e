"""An input: files that are read as one table, or the rows that each rank holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.data.columns import Choice, Purpose, choose_default, choose_named
from dtolf_mpi.data.parts import Part
from dtolf_mpi.data.schema import Schema, describe_table
from dtolf_mpi.errors import Answer, InputError, Question
from dtolf_mpi.io.formats import format_of, open_reader
from dtolf_mpi.io.hdf5.snapshots import arrange_snapshot
from dtolf_mpi.io.reader import Hints, Reader
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.store.blocks import Store
from dtolf_mpi.store.manifest import is_manifest


def paths_in(source: Any) -> list[Path]:
    """Return the paths that `source` names, or an empty list if it is data in memory."""
    several = source if isinstance(source, list | tuple) else [source]
    are_paths = all(isinstance(each, str | os.PathLike) for each in several)
    return [Path(each).expanduser() for each in several] if are_paths else []


class Input:
    """One input's readers and schema. Creating it is collective.

    The first table that has rows decides the columns.
    """

    def __init__(
        self,
        team: Team,
        name: str,
        source: Any,
        hints: Hints,
        carries_ids: bool,
        keys: tuple[str, ...] = (),
    ) -> None:
        self.hints, self.paths = hints, paths_in(source)
        hints = hints._replace(ids=hints.ids + keys)  # a reader may offer a column only if asked
        with team.collective_errors():
            self.readers = _open_files(self.paths, hints) or [_open_own(team, name, source, hints)]
            first = next((each for each in self.readers if each.has_rows), None)
            schema = first and describe_table(first, hints.missing_words)
            if first and schema and first.is_judged and not hints.columns:
                schema.look_at(first)
        self._first = first
        # Once it is loaded: each chunk's part, its start there, and its count of rows.
        self.chunks: Ints = np.empty((0, 3), np.int64)
        if not self.paths:  # a rank that has no rows may know no columns either
            holder = team.first_rank(bool(first))
            schema = team.broadcast(schema, holder) if holder < team.size else None
        if not schema:
            table = self.readers[0]
            where = f"dataset '{table.dataset}' in " if table.dataset else ""
            raise InputError(f"{where}{table.label if self.paths else name} has no rows")
        self.schema: Schema = schema
        self._find_ids(carries_ids)
        self._find_keys(keys)

    @property
    def files(self) -> list[Path]:
        stores = (each for each in self.readers if isinstance(each, Store))
        blocks = [path for store in stores for path in store.block_files]
        return [path for each in self.readers for path in each.files] + blocks

    def choose(self, purpose: Purpose) -> Choice:
        if not self.hints.columns:
            return self.choose_default(purpose)
        return choose_named(self.schema, self.schema.find(self.hints.columns), self.id_columns)

    def choose_default(self, purpose: Purpose) -> Choice:
        return choose_default(self.schema, self.id_columns, purpose)

    def parts(self, choice: Choice) -> list[Part]:
        """Return a `Part` for each file that has rows, or one for this rank's rows in memory."""
        parts, alike = [], None
        for table in self.readers:
            is_alike = self._first is not None and table.fields == self._first.fields
            if is_alike and alike:
                parts.append(alike.of(table))
            elif table.has_rows:
                own = self.schema if is_alike and self.paths else describe_table(table, ())
                parts.append(Part(table, own, choice, self.id_names, self.hints.missing_words))
                alike = alike or (parts[-1] if is_alike else None)
        return parts

    def _find_ids(self, carries_ids: bool) -> None:
        """Find the id columns. Even without `carries_ids`, they are never used as coordinates."""
        schema, names = self.schema, self.hints.ids
        if names == ("none",) and not schema.lookup("none"):
            names = ()
        elif not names and carries_ids:
            names = self._stored_ids()
        self.id_columns: list[int] = []
        self.id_names: list[str] = []
        for name in names:
            if name in schema.beside:
                self.id_names.append(name)
            elif carries_ids or schema.lookup(name) or name.isdecimal():
                self.id_columns += (columns := schema.find([name]))
                self.id_names += [schema.names[column] for column in columns]
        self.id_names = list(dict.fromkeys(self.id_names)) if carries_ids else []

    def _find_keys(self, keys: Sequence[str]) -> None:
        """The keys of --by are read as ids are, but results show only the `shown_ids`."""
        schema, names, first = self.schema, [], len(self.id_columns)
        for key in keys:
            self.id_columns += (columns := [] if key in schema.beside else schema.find([key]))
            names += [schema.names[column] for column in columns] or [key]
        self.key_columns = self.id_columns[first:]
        self.shown_ids, self.key_names = self.id_names, list(dict.fromkeys(names))
        self.id_names = list(dict.fromkeys(self.id_names + names))

    def _stored_ids(self) -> tuple[str, ...]:
        """Return the id names of any stores, since a store's ids go into results by default."""
        stores = [each for each in self.readers if isinstance(each, Store)]
        names = tuple(dict.fromkeys(name for each in stores for name in each.manifest.id_names))
        for table in self.readers if names else ():
            own = Schema(table)
            if lacking := [
                name for name in names if name not in own.beside and not own.lookup(name)
            ]:
                raise Question(
                    f"{table.label} lacks the id {lacking[0]!r}, which a store beside it has",
                    Answer({"id": "none"}, "to go on without ids"),
                )
        return names


def _open_own(team: Team, name: str, source: Any, hints: Hints) -> Reader:
    from dtolf_mpi.io.memory import open_in_memory

    return open_in_memory(source, f"{name} on rank {team.rank}" if team.size > 1 else name, hints)


def _open_files(paths: Sequence[Path], hints: Hints) -> list[Reader]:
    formats = {path: "folder" if path.is_dir() else format_of(path, hints.format) for path in paths}
    if set(formats.values()) == {"hdf5"}:
        paths, dataset = arrange_snapshot(paths, hints.dataset)
        hints = hints._replace(dataset=dataset)
    stores = {path: Store(path) for path in paths if formats[path] == "hdf5" and is_manifest(path)}
    if not hints.ids:  # where a store has ids, an HDF5 file may have them beside its table
        hints = hints._replace(ids=tuple(n for s in stores.values() for n in s.manifest.id_names))
    readers: list[Reader] = []
    like = None
    for path in paths:
        if formats[path] == "folder":
            from dtolf_mpi.io.folders import open_folder

            readers += open_folder(path, hints)
        else:
            readers.append(stores.get(path) or open_reader(path, formats[path], hints, like))
        like = like or (readers[-1] if readers[-1].has_rows else None)
    _check_one_dataset([each for each in readers if formats.get(Path(each.label)) == "hdf5"])
    return readers


def _check_one_dataset(tables: Sequence[Reader]) -> None:
    """Refuse plain arrays whose names differ, since they may be positions and velocities."""
    tables = [table for table in tables if table.dataset and not table.is_named]
    for table in tables:
        if table.dataset != tables[0].dataset:
            raise InputError(
                f"{table.label} holds {table.dataset!r}, but {tables[0].label} holds "
                f"{tables[0].dataset!r}; inputs must have their table under one name"
            )
