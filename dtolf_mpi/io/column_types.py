"""One type for each column of several Arrow tables, chosen so that no cell changes."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import orjson

from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, from_texts, is_null, plain
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.notation import MINUS, NUMBER, MissingWords
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.texts import Texts

_UNTYPED = b"dtolf:untyped"
EXACT = 2**53  # floats hold every integer up to this
_VECTOR = "vector"
# The types that text may turn out to have. The first that holds all cells is taken.
_CANDIDATES = "int64", "uint64", "double", "bool", "date32", "timestamp[us]", _VECTOR
_SHAPES = {
    "bool": "^(?i:true|false)$",
    "date32": r"^\d{4}-\d\d-\d\d$",
    "timestamp[us]": r"^\d{4}-\d\d-\d\d[ T]\d\d:",
    _VECTOR: r"^\[[^\[\]]*\.[^\[\]]*\]$",
}


def untyped_field(name: str, decimal: str, missing: MissingWords, unit: str = "") -> Any:
    """Describe a column of a text file, whose cells may all turn out to be numbers or dates."""
    words = sorted(word for word in missing.spellings if not NUMBER[".,"].fullmatch(word))
    notes = {_UNTYPED: json.dumps([decimal, words])} | ({b"unit": unit} if unit else {})
    return arrow().field(name, arrow().string(), metadata=notes)


def is_untyped(field: Any) -> bool:
    return _UNTYPED in (field.metadata or {})


class Misfit(Exception):
    """A schema that was guessed from some rows does not hold the others."""


class _Column(NamedTuple):
    fields: tuple[Any, ...]  # as the tables declare it, each way once
    holders: frozenset[str]  # the candidates that hold all its cells
    has_cells: bool


class Survey:
    """What some tables' columns hold. Surveys can be sent to other ranks, and joined in order."""

    def __init__(self) -> None:
        self._columns: dict[str, _Column] = {}
        self._name_sets: set[frozenset[str]] = set()
        self._metadata: Any = None

    @staticmethod
    def of(tables: Iterable[Any]) -> "Survey":
        return Survey.joined(map(Survey._of_one, tables))

    @staticmethod
    def _of_one(table: Any) -> "Survey":
        survey = Survey()
        survey._name_sets, survey._metadata = {frozenset(table.column_names)}, table.schema.metadata
        for field, cells in zip(table.schema, table.columns, strict=True):
            survey._columns[field.name] = _survey_column(field, cells)
        return survey

    @staticmethod
    def joined(surveys: Iterable["Survey"]) -> "Survey":
        total = Survey()
        for survey in surveys:
            total._metadata = total._metadata or survey._metadata
            total._name_sets |= survey._name_sets
            for name, new in survey._columns.items():
                old = total._columns.get(name, new)
                total._columns[name] = _Column(
                    tuple(dict.fromkeys(old.fields + new.fields)),
                    old.holders & new.holders,
                    old.has_cells or new.has_cells,
                )
        return total

    @property
    def has_seen_cells(self) -> bool:
        """Whether each untyped column had a cell to tell its type by."""
        return all(c.has_cells or not is_untyped(c.fields[0]) for c in self._columns.values())

    def schema(self, keeps_text: bool = False) -> Any:
        """Return a schema with every column. One whose cells share no other type becomes text.

        With `keeps_text`, untyped columns stay as they were written.
        """
        fields = []
        for name, column in self._columns.items():
            first = column.fields[0]
            if keeps_text and any(map(is_untyped, column.fields)):
                kind = _common_type(column._replace(has_cells=False))
                fields.append(next(filter(is_untyped, column.fields)).with_type(kind))
                continue
            may_lack = any(each.nullable for each in column.fields) or not all(
                name in names for names in self._name_sets
            )
            notes = {key: note for key, note in (first.metadata or {}).items() if key != _UNTYPED}
            fields.append(arrow().field(name, _common_type(column), may_lack, notes or None))
        return arrow().schema(fields, self._metadata)


def conform(table: Any, schema: Any, is_guess: bool = False) -> Any:
    """Convert a table to a schema from a survey that included it. Absent columns become nulls.

    With `is_guess`, the survey saw only a table with the same columns, and `Misfit` may be raised.
    """
    if table.schema.equals(schema):
        return table
    present = dict(zip(table.column_names, table.schema, strict=True))
    columns = [
        _converted(present[field.name], plain(table[field.name]), field.type, is_guess)
        if field.name in present
        else arrow().nulls(len(table), field.type)
        for field in schema
    ]
    return arrow().Table.from_arrays(columns, schema=schema)


def without_views(table: Any) -> Any:
    """Store text plainly. polars exports it as views, from which Arrow cannot select rows."""
    if "_view" not in str(arrow().struct(table.schema)):
        return table
    return table.cast(arrow().schema(map(_without_views, table.schema), table.schema.metadata))


def _without_views(field: Any) -> Any:
    pyarrow, types, kind = arrow(), arrow().types, field.type
    if types.is_string_view(kind) or types.is_binary_view(kind):
        kind = pyarrow.large_string() if types.is_string_view(kind) else pyarrow.large_binary()
    elif types.is_dictionary(kind):
        values = _without_views(field.with_type(kind.value_type)).type
        kind = pyarrow.dictionary(kind.index_type, values, kind.ordered)
    elif types.is_struct(kind):
        kind = pyarrow.struct(map(_without_views, kind))
    elif types.is_fixed_size_list(kind):
        kind = pyarrow.list_(_without_views(kind.value_field), kind.list_size)
    elif types.is_list(kind) or types.is_large_list(kind):
        kind = pyarrow.large_list(_without_views(kind.value_field))
    return field.with_type(kind)


def as_text(cells: Any) -> Any:
    """Spell out cells of any type. Nested ones become JSON, and bytes that are no text, digits."""
    pyarrow, cells = arrow(), plain(cells)
    types, spell = pyarrow.types, _spelled
    if getattr(cells.type, "extension_name", "") != "arrow.uuid":
        kind = (cells := getattr(cells, "storage", cells)).type
        if types.is_floating(kind):
            return _floats_as_text(cells)
        if types.is_duration(kind):
            return between("", cells.cast(pyarrow.string()), f" {kind.unit}")
        if is_list(kind) and (
            types.is_floating(kind.value_type) or types.is_integer(kind.value_type)
        ):
            return _vectors_as_text(cells)
        if types.is_nested(kind):
            spell = _as_json
        else:
            with suppress(pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError):
                return cells.cast(pyarrow.string())
    texts = [None if cell is None else spell(cell) for cell in cells.to_pylist()]
    return pyarrow.array(texts, pyarrow.string())


def is_list(kind: Any) -> bool:
    return isinstance(kind, arrow().ListType | arrow().LargeListType | arrow().FixedSizeListType)


def _floats_as_text(cells: Any) -> Any:
    """orjson gives the shortest exact digits five times faster than Arrow, and keeps the .0."""
    pyarrow, values = arrow(), as_numbers(cells)
    values = np.ascontiguousarray(values, np.float64 if values.itemsize == 8 else np.float32)
    listed = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    commas = np.flatnonzero(np.frombuffer(listed, np.uint8) == ord(","))
    ends = np.append(commas, len(listed))[: len(values)] - np.arange(len(values))
    buffers = np.append(0, ends).astype(np.int32), listed.translate(None, b",")
    texts = pyarrow.StringArray.from_buffers(len(values), *map(pyarrow.py_buffer, buffers))
    if (is_finite := np.isfinite(values)).all():
        return texts
    others = as_arrow(~is_finite)  # nulls, and what JSON has no word for
    words = cells.filter(others).cast(pyarrow.string())
    return arrow("compute").replace_with_mask(texts, others, words)


def _vectors_as_text(cells: Any) -> Any:
    compute, lengths = arrow("compute"), as_numbers(cells.value_lengths().cast("int32"))
    edges = np.cumsum(
        np.append(0, np.where(is_null(cells), 0, np.asarray(lengths))), dtype=np.int32
    )
    members = compute.coalesce(as_text(cells.flatten()), _scalar("nan"))
    lists = arrow().ListArray.from_arrays(as_arrow(edges), members, mask=as_arrow(is_null(cells)))
    return between("[", compute.binary_join(lists, _scalar(", ")), "]")


def between(before: str, cells: Any, after: str) -> Any:
    """Put text around each cell of text or bytes that is not null."""
    parts = (_scalar(text).cast(cells.type) for text in (before, after, ""))
    return arrow("compute").binary_join_element_wise(next(parts), cells, *parts)


def _scalar(text: str) -> Any:
    return as_arrow(Texts.of([text]))[0]


def _as_json(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False, default=_spelled)


def _spelled(cell: Any) -> str:
    return cell.hex() if isinstance(cell, bytes) else str(cell)


def _survey_column(field: Any, cells: Any) -> _Column:
    types = arrow().types
    if is_untyped(field) and types.is_string(field.type):
        cells = _without_gaps(field, plain(cells))
        if cells.null_count < len(cells):
            return _Column((field,), frozenset(_holders_of_text(field, cells.drop_null())), True)
    if cells.null_count == len(cells):
        return _Column((field,), frozenset(_CANDIDATES), False)
    if types.is_integer(field.type):
        return _Column((field,), frozenset(_holders_of_integers(cells)), True)
    own = "double" if types.is_floating(field.type) else str(field.type)
    return _Column((field,), frozenset([own]), True)


def _common_type(column: _Column) -> Any:
    pyarrow, types = arrow(), arrow().types
    kinds = list(dict.fromkeys(f.type for f in column.fields if not types.is_null(f.type)))
    if any("struct<>" in str(kind) for kind in kinds):  # JSON's {}, which Parquet cannot hold
        return pyarrow.string()
    if not any(map(is_untyped, column.fields)):
        if len(kinds) <= 1:
            return kinds[0] if kinds else pyarrow.null()
        # Arrow would also join integers with floats, and round the large ones.
        if not any(map(types.is_integer, kinds)):
            with suppress(pyarrow.ArrowException):
                schemas = [pyarrow.schema([("", kind)]) for kind in kinds]
                return pyarrow.unify_schemas(schemas, promote_options="permissive")[0].type
    for name in _CANDIDATES if column.has_cells else ():
        if name in column.holders:
            return _type_named(name)
    return pyarrow.binary() if pyarrow.binary() in kinds else pyarrow.string()


def _type_named(name: str) -> Any:
    return arrow().list_(arrow().float64()) if name == _VECTOR else arrow().type_for_alias(name)


def _converted(field: Any, cells: Any, kind: Any, is_guess: bool) -> Any:
    pyarrow = arrow()
    if kind == pyarrow.string():
        return as_text(cells)
    if kind == pyarrow.binary():
        return (cells if "binary" in str(cells.type) else as_text(cells)).cast(kind)
    if is_untyped(field):
        parse = _parsed_exactly if is_guess else _parsed
        if pyarrow.types.is_integer(kind) or kind == "double":
            with suppress(pyarrow.ArrowInvalid):  # most numbers have neither gaps nor padding
                return parse(field, cells, kind)
        try:
            return parse(field, _without_gaps(field, cells), kind)
        except pyarrow.ArrowInvalid:
            raise Misfit from None
    return pyarrow.nulls(len(cells), kind) if cells.null_count == len(cells) else cells.cast(kind)


def _without_gaps(field: Any, cells: Any) -> Any:
    """Trim the cells, spell their numbers plainly, and turn missing values into nulls."""
    compute, words = arrow("compute"), json.loads(field.metadata[_UNTYPED])[1]
    cells = compute.ascii_trim_whitespace(cells)
    data = as_texts(cells).data.tobytes()
    for rare, usual in ((MINUS, "-"), ("D+", "e+"), ("D-", "e-")):
        if rare.encode() in data:
            cells = compute.replace_substring(cells, rare, usual)
    is_gap = compute.is_in(cells, value_set=from_texts(Texts.of(words)).cast(cells.type))
    if not is_gap.true_count:
        return cells
    return compute.if_else(is_gap, arrow().nulls(len(cells), cells.type), cells)


def _parsed(field: Any, cells: Any, kind: Any) -> Any:
    compute = arrow("compute")
    if arrow().types.is_list(kind):
        cells = compute.split_pattern_regex(compute.ascii_trim(cells, "[] \n"), r"\s*,\s*|\s+")
    elif kind == "double" and json.loads(field.metadata[_UNTYPED])[0] == ",":
        # A point then separates thousands, or is no part of a number, so it must fail.
        cells = compute.replace_substring(compute.replace_substring(cells, ".", "!"), ",", ".")
    return cells.cast(kind)


def _parsed_exactly(field: Any, cells: Any, kind: Any) -> Any:
    """Parse cells, and fail as Arrow does if the values would not say all that the cells do."""
    values = _parsed(field, cells, kind)
    present = cells.drop_null() if cells.null_count else cells
    if shape := next((_SHAPES[name] for name in _SHAPES if _type_named(name) == kind), None):
        is_changed = arrow("compute").match_substring_regex(present, shape).false_count
    else:
        is_changed = _has_leading_zeros(as_texts(present))
        is_changed = is_changed or (kind == "double" and _rounds(cells, as_numbers(values)))
    if is_changed:
        raise arrow().ArrowInvalid(f"the cells of {field.name!r} are more than their values")
    return values


def _holders_of_text(field: Any, cells: Any) -> list[str]:
    """Return the candidates that hold these cells, of which none is missing."""
    for name in _CANDIDATES:
        with suppress(arrow().ArrowInvalid):
            _parsed(field, cells[:8], _type_named(name))  # most types fail early, and cheaply here
            values = _parsed_exactly(field, cells, _type_named(name))
            return _holders_of_integers(values) if name.endswith("int64") else [name]
    return []


def _has_leading_zeros(texts: Texts) -> bool:
    """Detect 007 or 0x1F among numbers. Such a cell is a code, which a number would not restore."""
    codes, firsts = texts.data, texts.edges[:-1]
    firsts = firsts + (codes[firsts] < ord("."))  # past a sign
    rows = np.flatnonzero(codes[firsts] == ord("0"))
    second = codes[firsts[rows[firsts[rows] + 1 < texts.edges[rows + 1]]] + 1]
    return bool(((second - np.uint8(ord("0")) < 10) | (second | 32 == ord("x"))).any())


def _rounds(cells: Any, values: Any) -> bool:
    """Detect a whole number that is too long for a float, or a number beyond the floats' range."""
    large = np.flatnonzero(np.abs(values) >= EXACT)
    spelled = as_texts(cells)[large].tolist()
    return any(
        cell.lstrip(b"+-").isdigit() or (is_infinite and cell[-1:].isdigit())
        for cell, is_infinite in zip(spelled, np.isinf(values[large]).tolist(), strict=True)
    )


def _holders_of_integers(values: Any) -> list[str]:
    low, high = arrow("compute").min_max(values).as_py().values()
    holds = {"int64": high < 2**63, "uint64": low >= 0, "double": max(high, -low) <= EXACT}
    return [name for name in holds if holds[name]]
