"""One type for each column of several Arrow tables, chosen so that no cell changes."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, from_texts, plain
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.notation import NUMBER, MissingWords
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


def conform(table: Any, schema: Any) -> Any:
    """Convert a table to a schema from a survey that included it. Absent columns become nulls."""
    if table.schema.equals(schema):
        return table
    present = dict(zip(table.column_names, table.schema, strict=True))
    columns = [
        _converted(present[field.name], plain(table[field.name]), field.type)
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
    if getattr(cells.type, "extension_name", "") == "arrow.uuid":
        spell: Any = str
    elif pyarrow.types.is_nested((cells := getattr(cells, "storage", cells)).type):
        spell = _as_json
    else:
        with suppress(pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError):
            return cells.cast(pyarrow.string())
        spell = _spelled
    texts = [None if cell is None else spell(cell) for cell in cells.to_pylist()]
    return pyarrow.array(texts, pyarrow.string())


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


def _converted(field: Any, cells: Any, kind: Any) -> Any:
    pyarrow = arrow()
    if kind == pyarrow.string():
        return as_text(cells)
    if kind == pyarrow.binary():
        return (cells if "binary" in str(cells.type) else as_text(cells)).cast(kind)
    if is_untyped(field):
        return _parsed(field, _without_gaps(field, cells), kind)
    return pyarrow.nulls(len(cells), kind) if cells.null_count == len(cells) else cells.cast(kind)


def _without_gaps(field: Any, cells: Any) -> Any:
    """Trim the cells, and turn the words for a missing value into nulls."""
    compute, words = arrow("compute"), json.loads(field.metadata[_UNTYPED])[1]
    cells = compute.ascii_trim_whitespace(cells)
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


def _holders_of_text(field: Any, cells: Any) -> list[str]:
    """Return the candidates that hold these cells, of which none is missing."""
    compute = arrow("compute")
    for name in _CANDIDATES:
        try:
            _parsed(field, cells[:8], _type_named(name))  # most types fail early, and cheaply here
            values = _parsed(field, cells, _type_named(name))
        except arrow().ArrowInvalid:
            continue
        if name in _SHAPES:
            if not compute.match_substring_regex(cells, _SHAPES[name]).false_count:
                return [name]
        elif _has_leading_zeros(as_texts(cells)):
            return []
        elif name != "double":
            return _holders_of_integers(values)
        else:
            return [] if _rounds(cells, as_numbers(values)) else [name]
    return []


def _has_leading_zeros(texts: Texts) -> bool:
    """Detect 007 or 0x1F among numbers. Such a cell is a code, which a number would not restore."""
    codes, firsts = np.append(texts.data, np.zeros(2, np.uint8)), texts.edges[:-1]
    firsts = firsts + (codes[firsts] < ord("."))  # past a sign
    second = codes[firsts + 1]
    goes_on = ((second - np.uint8(ord("0")) < 10) | (second | 32 == ord("x"))) & (
        firsts + 1 < texts.edges[1:]
    )
    return bool((goes_on & (codes[firsts] == ord("0"))).any())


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
