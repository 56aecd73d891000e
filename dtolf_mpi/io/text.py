"""What all text formats share: reading a file as UTF-8, in chunks of whole records."""

import codecs
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.errors import Answer, Question, unreadable
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.reader import CHUNK_BYTES, BadCell, Chunk, Reader, Request, Values

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
MOST_CHUNKS = 4  # chunks to join if memory allows, since each costs pyarrow a millisecond
LONGEST_RECORD = 2**23
LEAST_LINES = 30  # the number of lines needed to infer a file's layout

WINDOWS = Answer(
    {"encoding": "cp1252"},
    "if Windows saved it in Western Europe or the Americas, or else the name of its encoding",
)

_HEAD_BYTES = 2**18
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class OpenQuote(BadCell):
    """The bytes end inside a quoted cell, in the record at `offset`."""

    def __init__(self, offset: int) -> None:
        super().__init__(0, None, "a quote opens and never closes")
        self.offset = offset


class TextFile:
    """A text file, perhaps compressed. Offsets count bytes of the decompressed UTF-8 text."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self._codec, self.encoding = path, CODECS.get(path.suffix.lower()), "utf-8"
        with self.opened() as stream:
            self.first_bytes = start = stream.read(8)
        # A byte-order mark states the encoding, so it overrides the user's option.
        marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
        self.encoding = marked or encoding or "utf-8"
        self.size = path.stat().st_size

    @property
    def is_seekable(self) -> bool:
        return not self._codec and self.encoding == "utf-8"

    @contextmanager
    def opened(self, offset: int = 0) -> Iterator[Any]:
        """Yield a UTF-8 stream that starts at `offset`. Read errors become input errors."""
        faults: tuple[type[Exception], ...] = OSError, EOFError
        try:
            with ExitStack() as stack:
                stream: Any = stack.enter_context(self.path.open("rb"))
                if self._codec == "xz":  # which pyarrow lacks, and so do some builds of Python
                    import lzma

                    stream, faults = (
                        stack.enter_context(lzma.open(stream)),
                        (*faults, lzma.LZMAError),
                    )
                elif self._codec:
                    stream = stack.enter_context(arrow().CompressedInputStream(stream, self._codec))
                if self.encoding != "utf-8":
                    source = (
                        arrow().PythonFile(stream, "r") if self._codec in (None, "xz") else stream
                    )
                    stream = arrow().transcoding_input_stream(source, self.encoding, "utf-8")
                if self.is_seekable:
                    stream.seek(offset)
                while not self.is_seekable and offset:
                    skipped = len(stream.read(min(offset, CHUNK_BYTES)))
                    offset = offset - skipped if skipped else 0
                yield stream
        except UnicodeError:
            every_byte = Answer({"encoding": "latin-1"}, "to take each byte for a character")
            raise Question(f"{self.path} is not text in {self.encoding}", every_byte) from None
        except faults as error:
            raise unreadable(self.path, error) from None

    def first_lines(self) -> tuple[bytes, bool]:
        """Return enough whole lines to show the layout, and whether they are the whole file."""
        with self.opened() as stream:
            data = stream.read(_HEAD_BYTES)
            while (more := stream.read(_HEAD_BYTES)) and len(data) < LONGEST_RECORD:
                if max(map(data.count, (b"\n", b"\r"))) - data.count(b"\n#") > LEAST_LINES:
                    break
                data += more
        if b"\0" in data:
            line = len(data[: data.index(b"\0") + 1].splitlines())
            finding = (
                f"{self.path}, line {line} has a zero byte, so it is damaged or not UTF-8 text"
            )
            finding += "; it needs the suffix .gz" * data.startswith(b"\x1f\x8b")
            zeros = {"utf-16-le": data[1::2].count(0), "utf-16-be": data[::2].count(0)}
            likely = (name for name, count in zeros.items() if count > len(data) // 4)
            raise Question(finding, *(Answer({"encoding": name}) for name in likely))
        return (data[: max(map(data.rfind, (b"\n", b"\r"))) + 1] if more else data), not more


class TextReader(Reader):
    """A text reader. Ranks split a file by bytes; one rank reads all of an unseekable file."""

    is_text = True
    file: TextFile
    newline = b"\n"
    first_row = 0  # the byte offset of the first row

    @abstractmethod
    def parse(self, data: bytearray, request: Request) -> list[Values]:
        """Parse bytes that hold whole records into the requested values."""

    @abstractmethod
    def line_within(self, data: bytes, row: int) -> int:
        """Return the line of `data`, counted from 0, on which its row `row` starts."""

    @abstractmethod
    def row_spans(self, data: bytearray) -> Ints:
        """Return the (start, stop) of each row in bytes that hold whole records."""

    @abstractmethod
    def parse_arrow(self, data: bytes | bytearray, columns: Sequence[int] | None) -> Any:
        """Parse bytes that hold only rows into a table of these or all columns."""

    def end_of_records(self, data: bytearray, line_end: int) -> int:
        """Return `line_end`, or the start of the record that continues past it, if any."""
        return line_end

    def read(self, start: int, stop: int, request: Request) -> Iterator[Chunk]:
        for offset, data in self.own_records(start, stop, request.chunk_bytes):
            yield Chunk(offset, None, partial(self.parse, data, request))

    def read_arrow(self, start: int, stop: int, columns: Sequence[int] | None) -> Iterator[Chunk]:
        def load(data: bytearray, spans: Ints) -> list[Any]:
            return [self.parse_arrow(only_spans(data, spans), columns)]

        for offset, data in self.own_records(start, stop, CHUNK_BYTES):
            if len(spans := self.row_spans(data)):
                yield Chunk(offset, len(spans), partial(load, data, spans))

    def own_records(self, start: int, stop: int, size: int) -> Iterator[tuple[int, bytearray]]:
        """Yield (offset, bytes) for the records that `read` parses, about `size` bytes at once."""
        if start < stop and (self.file.is_seekable or start == 0):
            yield from self.records_between(start, stop, size)

    def records_between(self, start: int, stop: int, size: int) -> Iterator[tuple[int, bytearray]]:
        is_last = stop == self.size or not self.file.is_seekable
        return self.chunks(self.line_start(start), None if is_last else self.line_start(stop), size)

    def line_start(self, offset: int) -> int:
        """Return the offset of the first row that starts at `offset` or later."""
        if offset <= self.first_row:
            return self.first_row
        with self.file.opened(offset - 1) as stream:
            while (data := stream.read(2**16)) and self.newline not in data:
                offset += len(data)
            return offset + data.find(self.newline)

    def chunks(self, start: int, stop: int | None, size: int) -> Iterator[tuple[int, bytearray]]:
        """Yield (offset, bytes) for chunks of whole records. A record must begin at `start`."""
        data = bytearray()
        with self.file.opened(start) as stream:
            while True:
                wanted = size if stop is None else min(size, stop - start - len(data))
                more = stream.read(wanted) if wanted else b""
                data += more
                if not data:
                    return
                line_end = data.rfind(self.newline) + 1 if more else len(data)
                if cut := self.end_of_records(data, line_end):
                    rest = data[cut:]
                    del data[cut:]
                    yield start, data
                    start, data = start + cut, rest
                elif line_end and (not more or len(data) > LONGEST_RECORD):
                    raise OpenQuote(start)

    def name_row(self, chunk_start: int, row: int) -> str:
        with self.file.opened() as stream:
            sizes = (
                min(CHUNK_BYTES, chunk_start - at) for at in range(0, chunk_start, CHUNK_BYTES)
            )
            before = sum(stream.read(size).count(self.newline) for size in sizes)
            data = stream.read(LONGEST_RECORD + (1 + MOST_CHUNKS) * CHUNK_BYTES)
        return f"line {before + self.line_within(data, row) + 1}"


def line_spans(ends: Ints, size: int) -> Ints:
    """Return each line's (start, stop), given where their newlines are. The last may have none."""
    edges = np.concatenate([[0], ends + 1, [size]])
    edges = edges[:-1] if edges[-2] == size else edges
    return np.column_stack([edges[:-1], edges[1:]])


def first_codes(codes: Array, spans: Ints, skipped: bytes) -> Array:
    """Return each span's first byte that is not among `skipped`, or else a newline."""
    is_skipped = np.isin(np.arange(256), list(skipped))
    places = spans[:, 0].copy()
    firsts = codes[places]
    waiting = np.flatnonzero(is_skipped[firsts])
    while len(waiting):
        places[waiting] += 1
        has_more = places[waiting] < spans[waiting, 1]
        firsts[waiting] = np.where(has_more, codes.take(places[waiting], mode="clip"), ord("\n"))
        waiting = waiting[has_more & is_skipped[firsts[waiting]]]
    return firsts


def only_spans(data: bytearray, spans: Ints) -> bytes | bytearray:
    """Join the bytes from each start to its stop. The spans are in order."""
    return without_spans(data, np.concatenate([[0], spans.ravel(), [len(data)]]).reshape(-1, 2))


def without_spans(data: bytearray, spans: Ints) -> bytes | bytearray:
    """Cut out the bytes from each start to its stop. The spans are in order, and may be empty."""
    spans = spans[spans[:, 0] < spans[:, 1]]
    if not len(spans):
        return data
    edges = np.concatenate([[0], spans.ravel(), [len(data)]])
    if len(spans) > len(data) // 256:  # then a flag for each byte is faster than a slice a span
        is_kept = np.repeat(np.arange(len(edges) - 1) % 2 == 0, np.diff(edges))
        return np.frombuffer(data, np.uint8)[is_kept].tobytes()
    view = memoryview(data)
    return b"".join(view[start:stop] for start, stop in edges.reshape(-1, 2).tolist())
