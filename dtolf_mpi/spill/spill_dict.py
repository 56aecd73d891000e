"""A dict that keeps values in memory while the budget has room, and otherwise in a scratch file."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.spill.budget import Budget
from dtolf_mpi.spill.packing import pack, size_of, unpack
from dtolf_mpi.spill.scratch import ScratchFile

K = TypeVar("K")
V = TypeVar("V")

_OBJECT_BYTES = 1024  # Python's overhead for one value, beyond its arrays


class _InMemory:
    """A value in memory. It counts against the budget until no dict refers to it."""

    def __init__(self, budget: Budget, value: Any, size: int) -> None:
        self._budget, self._value, self._size = budget, value, size

    def load(self) -> Any:
        return self._value

    def __del__(self) -> None:
        self._budget.release(self._size)


class _Spilled(NamedTuple):
    file: ScratchFile
    offset: int
    size: int
    room: int

    def load(self) -> Any:
        return unpack(self.file.read_into(self.offset, np.empty(self.size, np.uint8)))[0]


class _Deferred:
    def __init__(self, budget: Budget, make: Callable[[], Array]) -> None:
        self._budget, self._make = budget, make
        self._kept: _InMemory | None = None

    def load(self) -> Any:
        if self._kept:
            return self._kept.load()
        value = self._make()
        if self._budget.admit(value.nbytes):
            self._kept = _InMemory(self._budget, value, value.nbytes)
        return value


class SpillDict(MutableMapping[K, V]):
    """A dict within the memory budget. It stores copies, so put back what you change.

    Threads may share one.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget, self._file = budget, ScratchFile(budget)
        self._entries: dict[K, _InMemory | _Spilled | _Deferred] = {}

    def defer(self, key: K, make: Callable[[], Array]) -> None:
        """Store a function in place of an array that is cheaper to make again than to spill."""
        self._entries[key] = _Deferred(self._budget, make)

    def __setitem__(self, key: K, value: V) -> None:
        parts = pack(value)
        size, is_new = size_of(parts), key not in self._entries
        if isinstance(self._entries.get(key), _InMemory):
            self._entries[key] = _Spilled(self._file, 0, 0, 0)  # frees its bytes for the new value
        if self._budget.admit(size + _OBJECT_BYTES):
            # Store a copy, since a view would keep all of a larger array alive.
            value = unpack(np.concatenate(parts))[0]
            self._entries[key] = _InMemory(self._budget, value, size + _OBJECT_BYTES)
            return
        old = self._entries.get(key)
        if not isinstance(old, _Spilled) or old.file is not self._file or old.room < size:
            room = size if is_new else 2 * size  # a value that grew will likely grow again
            old = _Spilled(self._file, self._file.reserve(room), size, room)
        self._file.write(old.offset, parts)
        self._entries[key] = old._replace(size=size)

    def __getitem__(self, key: K) -> V:
        return self._entries[key].load()

    def __delitem__(self, key: K) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[K]:
        return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        self._entries, self._file = {}, ScratchFile(self._budget)

    def copy(self) -> "SpillDict[K, V]":
        """Return another dict that shares these values, without storing them a second time."""
        other = SpillDict[K, V](self._budget)
        other._entries = dict(self._entries)
        self._file = ScratchFile(self._budget)  # so that neither overwrites what both hold
        return other

    def rename(self, new_key: Callable[[K], K]) -> None:
        """Give every value a new key at once, without copying any."""
        self._entries = {new_key(key): entry for key, entry in self._entries.items()}

    def drain(self) -> Iterator[tuple[K, V]]:
        """Yield each item in turn, and remove it from the dict."""
        for key in self:
            yield key, self.pop(key)
        self.clear()


class SpillRef(Generic[V]):
    """A reference to one value of a SpillDict. Pickling it includes the value."""

    def __init__(self, values: Mapping[int, V], key: int) -> None:
        self._values, self.key = values, key

    def get(self) -> V:
        return self._values[self.key]

    def __reduce__(self) -> tuple[Any, ...]:
        return SpillRef, ({self.key: self.get()}, self.key)
