"""Values that wait: in memory while the budget has room, and otherwise in a scratch file."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.spill.budget import Budget
from dtolf_mpi.spill.packing import pack, size_of, unpack
from dtolf_mpi.spill.scratch import ScratchFile

K = TypeVar("K")
V = TypeVar("V")

_OBJECT_BYTES = 1024  # of Python's own, around a value's arrays


class _InMemory(NamedTuple):
    value: Any
    size: int


class _Spilled(NamedTuple):
    offset: int
    size: int
    room: int


class Shelf(MutableMapping[K, V]):
    """It keeps copies, so put back what you change. Threads may share a shelf."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._file = budget, ScratchFile(budget)
        self._entries: dict[K, _InMemory | _Spilled | Callable[[], Any]] = {}

    def defer(self, key: K, make: Callable[[], Array]) -> None:
        """For an array that is cheaper to make again than to spill."""
        self._entries[key] = make

    def __setitem__(self, key: K, value: V) -> None:
        parts = pack(value)
        size, old = size_of(parts), self._entries.get(key)
        if isinstance(old, _InMemory):
            self._budget.release(old.size)
        if self._budget.admit(size + _OBJECT_BYTES):
            # A copy, since a view would keep all of a larger array alive.
            self._entries[key] = _InMemory(unpack(np.concatenate(parts))[0], size + _OBJECT_BYTES)
            return
        if not isinstance(old, _Spilled) or old.room < size:
            room = size if old is None else 2 * size  # what has grown once will again
            old = _Spilled(self._file.reserve(room), size, room)
        self._file.write(old.offset, parts)
        self._entries[key] = old._replace(size=size)

    def __getitem__(self, key: K) -> V:
        entry = self._entries[key]
        if isinstance(entry, _InMemory):
            return entry.value
        if isinstance(entry, _Spilled):
            return unpack(self._file.read_into(entry.offset, np.empty(entry.size, np.uint8)))[0]
        value = entry()
        if self._budget.admit(value.nbytes):
            self._entries[key] = _InMemory(value, value.nbytes)
        return value

    def __delitem__(self, key: K) -> None:
        entry = self._entries.pop(key)
        if isinstance(entry, _InMemory):
            self._budget.release(entry.size)

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[K]:
        return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        for key in self:
            del self[key]
        self._file = ScratchFile(self._budget)

    def rename(self, new_key: Callable[[K], K]) -> None:
        """Give every value a new key at once, without copying any."""
        self._entries = {new_key(key): entry for key, entry in self._entries.items()}

    def drain(self) -> Iterator[tuple[K, V]]:
        """Each item in turn, which leaves the shelf as it is yielded."""
        for key in self:
            yield key, self.pop(key)
        self.clear()

    def __del__(self) -> None:
        self._budget.release(sum(e.size for e in self._entries.values() if type(e) is _InMemory))


class Held(Generic[V]):
    """One value on a shelf. A pickled copy takes the value along."""

    def __init__(self, shelf: Mapping[int, V], key: int) -> None:
        self._shelf, self.key = shelf, key

    def get(self) -> V:
        return self._shelf[self.key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, ({self.key: self.get()}, self.key)
