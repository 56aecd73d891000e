"""The fields of an Arrow table, whether it comes from Parquet, from JSON or from memory."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, with_missing
from dtolf_mpi.io import geometry, reader
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, dtype_of, is_binary, is_null, plain
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import astropy_units
from dtolf_mpi.io.reader import FLOAT, NO_NUMBERS, BadCell, Field, Request, Values, members_of
from dtolf_mpi.io.texts import Texts


class Address(NamedTuple):
    """Where a field lies in a table."""

    name: str
    namesakes: int = 0  # how many earlier columns have the same name
    children: tuple[str, ...] = ()  # the path through nested structs

    def within(self, table: Any) -> Any:
        """Return this field's array, or nulls if it is absent, as a key may be in a JSON chunk."""
        for start in (self, Address(".".join([self.name, *self.children]))):  # a key may have dots
            if places := table.schema.get_all_field_indices(start.name):
                array = plain(table.column(places[start.namesakes]))
                for child in start.children:
                    is_there = arrow().types.is_struct(array.type)
                    if not is_there or (place := array.type.get_field_index(child)) < 0:
                        return arrow().nulls(len(table))
                    array = plain(arrow("compute").struct_field(array, [place]))
                return array
        return arrow().nulls(len(table))


Batches = Callable[[Address], Iterable[Any]]  # yields a column from its start, in small batches


def describe_arrow(schema: Any, batches: Batches) -> tuple[list[Field], list[Address]]:
    metadata = schema.metadata or {}
    index = json.loads(metadata.get(b"pandas", "{}")).get("index_columns", [])
    units = astropy_units(metadata.get(b"table_meta_yaml", b""))
    seen, found = Counter[str](), list[tuple[Field, Address]]()
    for column in schema:
        address = Address(column.name, seen[column.name])
        seen[column.name] += 1
        if (about := geometry.metadata_of(column, metadata)) is not None:
            found.append((geometry.describe(column.name, about, batches(address)), address))
            continue
        unit = (column.metadata or {}).get(b"unit", b"").decode(errors="replace")
        for field, place in _describe(column.type, address, batches):
            is_index = column.name in index and field.dtype != NO_NUMBERS
            field = field._replace(unit=units.get(field.name, unit))
            found.append((field._replace(kind=reader.INDEX) if is_index else field, place))
    return [field for field, _ in found], [address for _, address in found]


def _describe(kind: Any, address: Address, batches: Batches) -> Iterator[tuple[Field, Address]]:
    types, name = arrow().types, ".".join([address.name, *address.children])
    if types.is_struct(kind):
        for child in kind:
            inner = address._replace(children=(*address.children, child.name))
            yield from _describe(child.type, inner, batches)
        return
    stored = getattr(kind, "storage_type", kind)
    if _is_list(stored) and (dtype := dtype_of(stored.value_type)):
        yield _describe_lists(name, dtype, batches(address)), address
    elif dtype := dtype_of(kind):
        yield Field(name, dtype, kind=reader.TRUTH if dtype == np.bool_ else ""), address
    elif types.is_null(kind):
        yield Field(name, FLOAT, kind=reader.EMPTY), address
    else:
        yield Field(name, NO_NUMBERS, kind=_kind_of(kind)), address


def _kind_of(kind: Any) -> str:
    types = arrow().types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_nested(getattr(kind, "storage_type", kind)):
        return "nested"
    return "dates" if types.is_temporal(kind) else reader.BYTES if is_binary(kind) else reader.TEXT


def _is_list(kind: Any) -> bool:
    types = arrow().types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _lengths(lists: Any) -> Array:
    """Return the length of each list, counting a null as empty."""
    return np.where(is_null(lists), 0, np.asarray(as_numbers(lists.value_lengths())))


def _describe_lists(name: str, dtype: np.dtype[Any], batches: Iterable[Any]) -> Field:
    for batch in batches:
        lengths = sorted(set(_lengths(getattr(batch, "storage", batch)).tolist()) - {0})
        if len(lengths) > 1:
            return unequal_lists(name, lengths[0], lengths[-1])
        if lengths:
            return Field(name, dtype, members_of(name, lengths[0]))
    return Field(name, NO_NUMBERS, kind="empty lists")


def unequal_lists(name: str, shortest: int, longest: int) -> Field:
    kind = f"is no vector, since its lists have {shortest} and {longest} values"
    return Field(name, NO_NUMBERS, kind=kind, is_doubtful=True)


def values_in(
    table: Any, fields: list[Field], addresses: list[Address], request: Request
) -> list[Values]:
    values = []
    for number in request.numbers:
        try:
            values.append(numbers_in(addresses[number].within(table), fields[number]))
        except BadCell as fault:
            raise BadCell(fault.row, number, fault.fault) from None
    return values + [cells_in(addresses[number].within(table)) for number in request.cells]


def numbers_in(array: Any, field: Field) -> Values:
    """Return a field's numbers. Text, which JSON may have further down, is returned as `Texts`."""
    array = getattr(array, "storage", array)
    if field.is_position:
        return geometry.points_in(array, len(field.members))
    if _is_list(array.type) and dtype_of(array.type.value_type) and field.members:
        return vectors_in(array, len(field.members), as_numbers)
    if arrow().types.is_null(array.type) and field.members:
        return np.full((len(array), len(field.members)), np.nan)
    is_number = dtype_of(array.type) or arrow().types.is_null(array.type)
    return as_numbers(array) if is_number and not field.members else cells_in(array, as_text=True)


def vectors_in(lists: Any, width: int, convert: Callable[[Any], Array]) -> Array:
    """Convert Arrow lists to a (row, width) array. An empty list is a missing vector."""
    lengths, values = _lengths(lists), convert(lists.flatten())
    if len(odd := np.flatnonzero((lengths != width) & (lengths > 0))):
        fault = f"the vector has {lengths[odd[0]]} values, but the first has {width}"
        raise BadCell(int(odd[0]), None, fault)
    return among_gaps(values.reshape(-1, width), lengths > 0)


def among_gaps(values: Array, is_present: Array) -> Array:
    """Spread `values` over the rows where `is_present` is true, and mark the others missing."""
    if is_present.all():
        return values
    shape = len(is_present), *values.shape[1:]
    filled, missing = np.zeros(shape, values.dtype), np.ones(shape, np.bool_)
    filled[is_present], missing[is_present] = values, getattr(values, "mask", False)
    return with_missing(filled, missing)


def cells_in(array: Any, as_text: bool = False) -> Values:
    """Return an array's cells verbatim. Decimals become text, since floats would lose digits."""
    types = arrow().types
    if types.is_nested(array.type):
        return Texts.of(array.to_pylist())
    is_number = dtype_of(array.type) and not types.is_decimal(array.type)
    return as_numbers(array) if is_number and not as_text else as_texts(array)
