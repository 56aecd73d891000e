"""Tables whose columns have names and types of their own, and lie in one array or several."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import Verdict, distinct_names
from dtolf_mpi.io.source import block_rows, common_dtype, is_real

TEXT = np.dtype("S1")  # widened to the longest as it is read


class Holder(Protocol):
    """An array in a file."""

    @property
    def columns(self) -> int: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def buffer_bytes(self) -> int: ...
    def files(self) -> list[Path]: ...
    def read(self, start: int, stop: int) -> Iterator[Array]: ...


class Field(NamedTuple):
    name: str
    dtype: np.dtype[Any]  # as stored
    holders: tuple[Holder, ...]  # none, if it cannot be read
    take: Callable[..., Array] = itemgetter(np.s_[:, 0])  # from a block of each holder
    kind: str = ""  # if it is not what the dtype says


class FieldTable:
    is_named, rereads = True, False

    def __init__(self, path: Path, name: str, rows: int, fields: Sequence[Field]) -> None:
        self.path, self.name, self.rows, self._fields = path, name, rows, fields
        self.column_names = distinct_names(field.name for field in fields)
        self.columns = len(fields)
        kinds = (field.kind or _kind_of(field.dtype) for field in fields)
        self.others = {column: Verdict(kind) for column, kind in enumerate(kinds) if kind}
        self._holders = {id(holder): holder for field in fields for holder in field.holders}
        self.buffer_bytes = max((each.buffer_bytes for each in self._holders.values()), default=0)

    def files(self) -> list[Path]:
        return [self.path, *(path for each in self._holders.values() for path in each.files())]

    def dtype_of(self, columns: Sequence[int]) -> np.dtype[Any]:
        fields = [self._fields[column] for column in columns]
        for field in fields:
            if not field.holders:
                raise InputError(f"{self.path}: cannot read column {field.name!r} ({field.kind})")
        return common_dtype(field.dtype if is_real(field.dtype) else TEXT for field in fields)

    def read_columns(self, start: int, stop: int, columns: Sequence[int]) -> Iterator[Array]:
        fields = [self._fields[column] for column in columns]
        holders = {id(holder): holder for field in fields for holder in field.holders}
        width = sum(each.columns * max(each.dtype.itemsize, 8) for each in holders.values())
        step = block_rows(width // 8)
        for first in range(start, stop, step):
            blocks = {
                key: np.concatenate(list(holder.read(first, min(first + step, stop))))
                for key, holder in holders.items()
            }
            taken = (field.take(*(blocks[id(each)] for each in field.holders)) for field in fields)
            yield np.column_stack(list(map(_plain, taken)))


def record_fields(holder: Holder) -> dict[str, list[Field]]:
    """The columns in each member of a record. A member that is an array gives several."""

    def field(member: str, place: tuple[int, ...]) -> Field:
        name = "_".join([member, *map(str, place)])
        dtype = holder.dtype[member].base
        return Field(name, dtype, (holder,), lambda block: block[member][:, 0, *place])

    return {
        member: [field(member, place) for place in np.ndindex(holder.dtype[member].shape)]
        for member in holder.dtype.names or ()
    }


def _kind_of(dtype: np.dtype[Any]) -> str:
    kinds = {"b": "true or false", "M": "dates", "m": "times", "c": "complex", "V": "nested"}
    return "" if dtype.kind in "iuf" else kinds.get(dtype.kind, "text")


def _plain(values: Array) -> Array:
    if is_real(values.dtype) or values.dtype.kind == "S":
        return values
    is_bytes = values.dtype == object and isinstance(values[0], bytes)
    return values.astype("S") if is_bytes else np.strings.encode(values.astype(str))
