"""The bytes of a text file, plain or compressed, in chunks of whole records."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dtolf_mpi.errors import unreadable
from dtolf_mpi.io.libraries import arrow

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
CHUNK_BYTES = 2**21
MOST_CHUNKS = 4  # that are taken as one where memory allows: each costs pyarrow a millisecond

_LONGEST_RECORD = 2**23

csv.field_size_limit(max(csv.field_size_limit(), 2 * _LONGEST_RECORD))


class OpenQuote(Exception):
    """The bytes end inside a quoted cell, in the record at this offset."""


class Record(NamedTuple):
    cells: list[str]
    line: int  # its first, from 0
    start: int  # bytes
    stop: int


def codec_of(path: Path) -> str | None:
    return CODECS.get(path.suffix.lower())


def text_suffix(path: Path) -> str | None:
    suffix = (path.with_suffix("") if codec_of(path) else path).suffix.lower()
    return suffix if suffix in TEXT_SUFFIXES else None


@contextmanager
def reading(path: Path, offset: int = 0) -> Iterator[Any]:
    """A stream of the unpacked bytes. Any failure is the input's."""
    codec = codec_of(path)
    faults: tuple[type[Exception], ...] = OSError, EOFError
    if codec == "xz":  # which pyarrow lacks, and so do some builds of Python
        import lzma

        faults += (lzma.LZMAError,)
    try:
        with path.open("rb") as file:
            if not codec:
                file.seek(offset)
                yield file
                return
            is_xz = codec == "xz"
            with lzma.open(file) if is_xz else arrow().CompressedInputStream(file, codec) as stream:
                while offset and (skipped := len(stream.read(min(offset, CHUNK_BYTES)))):
                    offset -= skipped
                yield stream
    except faults as error:
        raise unreadable(path, error) from None


def records(data: bytes | bytearray, delimiter: str) -> Iterator[Record]:
    """The records that are not empty. Slow, but unlike pyarrow it knows where each one lies."""
    stop = 0

    def lines() -> Iterator[str]:
        nonlocal stop
        for line in io.StringIO(data.decode("latin-1"), newline=""):  # a character for each byte
            stop += len(line)
            yield line.encode("latin-1").decode(errors="replace")

    reader, line, start = csv.reader(lines(), delimiter=delimiter), 0, 0
    for cells in reader:
        if cells == [""] or "".join(cells).strip(" \t"):  # a lone "" is a missing value
            yield Record(cells, line, start, stop)
        line, start = reader.line_num, stop


def line_start(path: Path, offset: int, newline: bytes) -> int:
    """Of the first line that starts at `offset` or later."""
    with reading(path, offset - 1) as stream:
        while (data := stream.read(2**16)) and newline not in data:
            offset += len(data)
        return offset + data.find(newline)


def count_lines(path: Path, offset: int, newline: bytes) -> int:
    """The lines that end before `offset`."""
    with reading(path) as stream:
        sizes = (min(CHUNK_BYTES, offset - at) for at in range(0, offset, CHUNK_BYTES))
        return sum(stream.read(size).count(newline) for size in sizes)


def chunks(
    path: Path, start: int, stop: int | None, size: int, delimiter: str, newline: bytes
) -> Iterator[tuple[int, bytearray]]:
    """Each after its offset. `start` must be that of a record."""
    data = bytearray()
    with reading(path, start) as stream:
        while True:
            wanted = size if stop is None else min(size, stop - start - len(data))
            more = stream.read(wanted) if wanted else b""
            data += more
            if not data:
                return
            cut = _outside_quotes(data, data.rfind(newline) + 1 if more else len(data), delimiter)
            if cut:
                rest = data[cut:]
                del data[cut:]
                yield start, data
                start, data = start + cut, rest
            elif not more or len(data) > _LONGEST_RECORD:
                raise OpenQuote(start)


def _outside_quotes(data: bytearray, cut: int, delimiter: str) -> int:
    """`cut`, or the start of the record in whose quotes it lies."""
    if b'"' not in data or data.count(b'"', 0, cut) % 2 == 0:
        return cut
    # The odd one may be an inch mark. If it opens a cell, that swallows the line added here.
    *_, last = records(data[:cut] + b"\nend", delimiter)
    return min(last.start, cut)
