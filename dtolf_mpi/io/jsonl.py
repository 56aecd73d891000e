"""JSON lines: one object a line, whose keys are the columns."""

import codecs
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import reader
from dtolf_mpi.io.arrow_arrays import as_numbers, plain
from dtolf_mpi.io.arrow_columns import Address, describe_arrow, values_in
from dtolf_mpi.io.column_types import objects_as_text
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.reader import FLOAT, HEAD_ROWS, BadCell, Field, Hints, Reader, Request, Values
from dtolf_mpi.io.text import WINDOWS, TextFile, TextReader, first_codes, line_spans


class JsonLinesReader(TextReader):
    guesses_types = True

    def __init__(self, path: Path, hints: Hints, like: Reader | None) -> None:
        super().__init__(path)
        self.file = TextFile(path, hints.encoding)
        self.size, data = self.file.size, self.file.first_lines()[0]
        self.first_row = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
        head = b"".join(islice(_lines(data[self.first_row :]), HEAD_ROWS))
        is_one_line = head.count(b"\n") == 1 and ".json" in map(str.lower, path.suffixes)
        if is_one_line or head.lstrip().startswith(b"["):
            raise InputError(
                f"{path} is one JSON document, but only an object a line is read, as from "
                "to_json(orient='records', lines=True) in pandas, or jq -c '.[]'"
            )
        self._head_lines = head
        try:
            self._head = _table(head)
        except BadCell as fault:
            raise fault.named(f"{path}, {self.name_row(self.first_row, fault.row)}") from None
        self.fields, self._addresses = _describe(self._head)
        # A key may first appear far down the file, or only in another file of the input.
        known = {field.name for field in self.fields} | {m for f in self.fields for m in f.members}
        others = [field for field in like.fields if field.name not in known] if like else []
        named = [name for name in (*hints.columns, *hints.ids) if _is_new_name(name, known)]
        for field in others or [Field(name, FLOAT, kind=reader.EMPTY) for name in named]:
            first, *children = field.name.split(".")
            self.fields.append(field)
            self._addresses.append(Address(first, 0, tuple(children)))

    @property
    def has_rows(self) -> bool:
        return len(self._head) > 0

    @property
    def head_rows(self) -> int:
        return len(self._head)

    def head(self, request: Request) -> list[Values]:
        return values_in(self._head, self.fields, self._addresses, request)

    def parse(self, data: bytearray, request: Request) -> list[Values]:
        table = _table(data, [self._addresses[number] for number in request.cells])
        for field in _describe(table)[0]:
            if not field.kind and field.name not in (each.name for each in self.fields):
                self.late_fields[field.name] = field
        return values_in(table, self.fields, self._addresses, request)

    def row_spans(self, data: bytearray) -> Ints:
        codes = np.frombuffer(data, np.uint8)
        spans = line_spans(np.flatnonzero(codes == ord("\n")), len(data))
        return spans[first_codes(codes, spans, b" \t\r") != ord("\n")]

    def arrow_schema(self) -> Any:
        return _exact_table(self._head_lines).schema

    def parse_arrow(self, data: bytes | bytearray, columns: Sequence[int] | None) -> Any:
        table = _exact_table(data)
        if columns is None:
            return table
        names = [self._head.column_names[column] for column in columns]
        present = dict(zip(table.column_names, table.columns, strict=True))
        return arrow().table({name: present.get(name, arrow().nulls(len(table))) for name in names})

    def line_within(self, data: bytes, row: int) -> int:
        lines = (number for number, line in enumerate(data.split(b"\n")) if line.strip())
        return next(islice(lines, row, None), 0)

    def describe(self) -> dict[str, str]:
        return {"format": "JSON lines"}


def _is_new_name(name: str, known: set[str]) -> bool:
    return name.lower() not in map(str.lower, known) and not name.replace("-", "").isdecimal()


def _lines(data: bytes | bytearray) -> Iterator[bytes]:
    return (bytes(line) + b"\n" for line in data.split(b"\n") if line.strip())


def _describe(table: Any) -> tuple[list[Field], list[Address]]:
    return describe_arrow(table.schema, lambda address: [address.within(table)])


def _table(data: bytes | bytearray, exact: list[Address] | None = None) -> Any:
    """Parse lines of JSON into an Arrow table.

    pyarrow is fast, but it turns text into dates and rounds large integers to floats. Python's
    parser takes over if that may have altered an `exact` column, or any 64-bit hash.
    """
    pyarrow, module, keys = arrow(), arrow("json"), {address.name for address in exact or ()}
    try:
        options = module.ReadOptions(use_threads=False, block_size=len(data) + 1)
        table = module.read_json(pyarrow.BufferReader(data), options)
    except pyarrow.ArrowInvalid:  # also for NaN, and for a key whose values differ in type
        return _table_by_python(data, keys)
    # pyarrow accepts objects that span lines, but ranks divide a file at line ends.
    is_altered = data.count(b"\n") > len(table) and sum(1 for _ in _lines(data)) != len(table)
    for address in _describe(table)[1]:
        array = address.within(table)
        is_float = array.type == "float64"
        is_altered |= (is_float or pyarrow.types.is_timestamp(array.type)) and address.name in keys
        is_altered |= is_float and _has_large_integers(array)
    return _table_by_python(data, keys) if is_altered else table


def _exact_table(data: bytes | bytearray) -> Any:
    """Parse lines of JSON so that all text stays text, and no integer is rounded."""
    pyarrow, module = arrow(), arrow("json")
    options = module.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = module.read_json(pyarrow.BufferReader(data), options)
    except pyarrow.ArrowInvalid:
        table = _table_by_python(data, set())
    floats = {name: plain(table[name]) for name in table.column_names if table[name].type == "f8"}
    if large := {name for name in floats if (np.abs(as_numbers(floats[name])) >= 2**53).any()}:
        return _table_by_python(data, large)
    schema = pyarrow.schema(list(_without_dates(pyarrow.struct(table.schema))))
    if schema == table.schema:
        return table
    parsing = module.ParseOptions(explicit_schema=schema)
    return module.read_json(pyarrow.BufferReader(data), options, parsing)


def _without_dates(kind: Any) -> Any:
    pyarrow, types = arrow(), arrow().types
    if types.is_struct(kind):
        return pyarrow.struct([each.with_type(_without_dates(each.type)) for each in kind])
    if types.is_list(kind):
        return pyarrow.list_(_without_dates(kind.value_type))
    return pyarrow.string() if types.is_timestamp(kind) else kind


def _has_large_integers(array: Any) -> bool:
    values = np.frombuffer(array.buffers()[1], np.float64, len(array))
    return bool(((values >= 2.0**63) & (values <= 2.0**64)).any())


def _table_by_python(data: bytes | bytearray, exact: set[str]) -> Any:
    objects = []
    for row, line in enumerate(_lines(data)):
        try:
            objects.append(json.loads(line.decode()))
        except UnicodeDecodeError:
            raise BadCell(row, None, "this is not UTF-8", WINDOWS) from None
        except (ValueError, RecursionError) as error:
            raise BadCell(row, None, f"this is no whole object of JSON ({error})") from None
        if not isinstance(objects[-1], dict):
            raise BadCell(row, None, "this is no object of JSON, as each line must be")
    if objects and not any(objects):
        raise InputError("the lines of JSON have no keys")
    return arrow().table(_columns(objects, exact))


def _columns(objects: list[dict[str, Any]], exact: set[str]) -> dict[str, Any]:
    keys = dict.fromkeys(key for each in objects for key in each)
    return {key: _array([each.get(key) for each in objects], key in exact) for key in keys}


def _array(cells: list[Any], is_exact: bool) -> Any:
    pyarrow, types = arrow(), set(map(type, cells)) - {type(None)}
    if types == {dict} and (inner := _columns([cell or {} for cell in cells], set())):
        return pyarrow.StructArray.from_arrays(list(inner.values()), list(inner))
    kinds = [None, pyarrow.uint64()] if types == {int} else [None]
    for kind in [] if is_exact and len(types) > 1 else kinds:
        with suppress(pyarrow.ArrowException, OverflowError, UnicodeError):
            return pyarrow.array(cells, kind)
    return objects_as_text(cells)
