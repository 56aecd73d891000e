"""Cleaned data as text: the input's own records, or else a CSV file made from its cells."""

import codecs
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Flags, Ints
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, dtype_of, plain
from dtolf_mpi.io.cleaned.rows import Copier, Kept, Tables
from dtolf_mpi.io.column_types import as_text, between
from dtolf_mpi.io.csv.reader import CsvReader
from dtolf_mpi.io.csv_lines import text_cell
from dtolf_mpi.io.formats import plain_suffix
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.reader import CHUNK_BYTES, Chunk
from dtolf_mpi.io.text import CODECS, TextReader, without_spans
from dtolf_mpi.io.texts import Texts

# The starts of a formula, and the first bytes of the blanks that may come before them.
_SUSPECT = r"^([-+=@\x00-\x20]|\xc2[\x85\xa0]|\xe1\x9a|\xe2[\x80\x81]|\xe3\x80)"


def copier(readers: Sequence[TextReader], path: Path) -> Copier | None:
    first, *others = readers
    if any(_dialect(other) != _dialect(first) for other in others):
        return None
    if isinstance(first, CsvReader) and plain_suffix(path) != plain_suffix(first.file.path):
        promised = {".csv": (",", ";"), ".tsv": ("\t",)}.get(plain_suffix(path))
        if promised and first.layout.delimiter not in promised:
            return None
    return partial(_copy, readers, path)


def _dialect(reader: TextReader) -> object:
    """Return what files must share for their records to stand below one header."""
    if not isinstance(reader, CsvReader):
        return None
    layout, columns = reader.layout, [(field.name, field.unit) for field in reader.fields]
    return layout.delimiter, layout.decimal, layout.newline, columns


def _copy(readers: Sequence[TextReader], path: Path, draft: Path, kept: Kept) -> None:
    """Copy all but the removed rows. Comments and empty lines stay where they are."""
    first = readers[0]

    def chunks() -> Iterator[Chunk]:
        for reader in readers:
            pieces = reader.own_records(0, reader.size, CHUNK_BYTES)
            for offset, data, spans in kept.imap(partial(_with_spans, reader), pieces):
                if reader is not readers[-1] and data and not data.endswith(reader.newline):
                    data += b"\r\n" if b"\r\n" in data else reader.newline
                    spans[-1:, 1] = len(data)
                yield Chunk(offset, len(spans), [(data, spans)].copy)  # type: ignore[arg-type]

    def select(piece: tuple[bytearray, Ints], flags: Flags) -> bytes | bytearray:
        return without_spans(piece[0], piece[1][~flags])

    with _writing(draft, path) as write, first.file.opened() as stream:
        encode = _encoder(first)
        write(encode(stream.read(first.first_row)))
        for data in kept._replace(imap=map).of(chunks(), select):
            write(encode(data))


def _with_spans(reader: TextReader, piece: tuple[int, bytearray]) -> tuple[int, bytearray, Ints]:
    return *piece, reader.row_spans(piece[1])


def _encoder(reader: TextReader) -> Callable[[Any], Any]:
    """Return a function that turns a file's text, which is read as UTF-8, back into its bytes."""
    encoding, mark = reader.file.encoding, ""
    if encoding == "utf-8":
        return lambda data: data
    if encoding in ("utf-16", "utf-32"):  # Python would write these in the processor's byte order
        is_big = reader.file.first_bytes.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        encoding, mark = f"{encoding}-{'be' if is_big else 'le'}", "\ufeff"
    encoder, waiting = codecs.getincrementalencoder(encoding)(), [mark]
    return lambda data: encoder.encode((waiting.pop() if waiting else "") + data.decode())


@contextmanager
def _writing(draft: Path, path: Path) -> Iterator[Callable[[Any], object]]:
    codec = CODECS.get(path.suffix.lower())
    with ExitStack() as stack:
        stream: Any
        if codec == "xz":
            import lzma

            stream = stack.enter_context(lzma.open(draft, "wb"))
        elif codec:
            file = stack.enter_context(arrow().OSFile(os.fsencode(draft), "w"))
            stream = stack.enter_context(arrow().CompressedOutputStream(file, codec))
        else:
            stream = stack.enter_context(draft.open("wb"))
        yield stream.write


def write(draft: Path, path: Path, tables: Tables) -> None:
    mark = "\t" if plain_suffix(path) == ".tsv" else ","
    lines = partial(_lines, mark, not tables.is_from_csv)
    names = [as_arrow(Texts.of([name])) for name in tables.schema.names]
    with _writing(draft, path) as write:
        write(lines(arrow().table(names, tables.schema.names)))
        for data in tables.imap(lines, tables.each()):
            write(data)


def _lines(mark: str, guards: bool, table: Any) -> Any:
    if not len(table):
        return b""
    join = partial(arrow("compute").binary_join_element_wise, null_handling="replace")
    cells = [_cells(mark, guards, plain(column)) for column in table.columns]
    # An empty line would be no row.
    cells[-1] = join(cells[-1], _bytes("\n"), _bytes(""), null_replacement='""' * (len(cells) == 1))
    return as_texts(join(*cells, _bytes(mark))).data.data


def _cells(mark: str, guards: bool, values: Any) -> Any:
    """Spell out a column, quoting the cells that need it."""
    pyarrow, compute = arrow(), arrow("compute")
    is_text = "string" in str(values.type) or "binary" in str(values.type)
    cells = values if pyarrow.types.is_binary(values.type) else as_text(values)
    cells = cells.cast(pyarrow.binary())
    if dtype_of(values.type):
        return cells
    if guards and is_text:
        cells = _guarded(cells)
    needs_quotes = compute.match_substring_regex(cells, f'["{mark}\\r\\n]')
    if not needs_quotes.true_count:
        return cells
    quoted = between('"', compute.replace_substring(cells, '"', '""'), '"')
    return compute.if_else(needs_quotes, quoted, cells)


def _guarded(cells: Any) -> Any:
    """Put an apostrophe before each cell that a spreadsheet would take for a formula."""
    compute = arrow("compute")
    are_formulas = np.ma.filled(as_numbers(compute.match_substring_regex(cells, _SUSPECT)), False)
    suspects = as_texts(cells.filter(as_arrow(are_formulas))).decoded()
    spelled = (text_cell(each).removeprefix(b'"') for each in suspects)
    are_formulas[np.flatnonzero(are_formulas)] = [each.startswith(b"'") for each in spelled]
    if not are_formulas.any():
        return cells
    return compute.if_else(as_arrow(are_formulas), between("'", cells, ""), cells)


def _bytes(text: str) -> Any:
    return as_arrow(Texts.of([text])).cast(arrow().binary())[0]
