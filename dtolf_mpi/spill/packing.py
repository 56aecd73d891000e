"""Serialising values for a file or a message, without copying their arrays."""

import io
import pickle
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array

ALIGNMENT = 16
_PADDING = np.zeros(ALIGNMENT, np.uint8)


def pack(value: object) -> list[Array]:
    """Serialise a value as byte arrays to be joined. Their total is a multiple of ALIGNMENT."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    views = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
    parts = [np.frombuffer(view, np.uint8) for view in views]
    header = np.array([len(parts), *map(len, parts)], np.int64).view(np.uint8)
    return [
        each for part in (header, *parts) for each in (part, _PADDING[: -len(part) % ALIGNMENT])
    ]


def size_of(parts: list[Array]) -> int:
    return sum(part.nbytes for part in parts)


def unpack(data: Array, loader: type[pickle.Unpickler] = pickle.Unpickler) -> tuple[Any, Array]:
    """Return the first value in `data` and the remaining bytes. Its arrays are views of `data`."""
    header_size = 8 * (1 + int(data[:8].view(np.int64)[0]))
    parts, start = [], 0
    for size in (header_size, *data[8:header_size].view(np.int64).tolist()):
        parts.append(data[start : start + size])
        start += size + -size % ALIGNMENT
    return loader(io.BytesIO(parts[1].data), buffers=parts[2:]).load(), data[start:]
