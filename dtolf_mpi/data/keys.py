"""The keys of --by: rows that lack one, and a number for each group. All of it is collective."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Ints, bytes_of
from dtolf_mpi.data.checks import without_rows
from dtolf_mpi.data.dataset import NO_COLUMN, Dataset
from dtolf_mpi.data.missing import MissingRule
from dtolf_mpi.data.words import in_words, number_distinct
from dtolf_mpi.errors import Answer, InputError, Question
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.spill_dict import SpillDict

BYTES_A_GROUP = 300  # on every rank
_NUMBER_STARTS = [bytes([code]) for code in b"+-.0123456789"]
_WHOLE_FLOAT = re.compile(rb"(-?[0-9]+)\.0+")
_INSTANT = re.compile(rb"([0-9]{4}-[0-9-]{5})[ T]([0-9:]{8})(?:\.([0-9]*?)0*)?(Z|[-+][0-9:]{2,5})?")
_TRUTHS = {b"True": b"true", b"TRUE": b"true", b"False": b"false", b"FALSE": b"false"}

Labels = SpillDict[int, Ints]  # the group of each row, in the same blocks as the rows


def require_keys(rows: Dataset, drops: bool) -> Dataset:
    """Refuse the rows whose key is null, or declared missing; or return the others."""
    job, words = rows.job, {b"", b"nan", b"NaN", *map(str.encode, rows.missing.spelled_values)}
    words -= {b"none"}
    declared = tuple(number for number in map(_as_number, words) if not math.isnan(number))
    rule = MissingRule(has_fills=True, values=declared)

    def are_null(name: str, first: int, count: int) -> Flags:
        keys = _keys_of(rows, name, first, count)
        if keys.dtype.kind not in "SO":
            return rule.rows_lacking(keys[:, None])
        distinct, places = _distinct(keys)
        is_null = np.logical_or.reduce([distinct == word for word in words])
        if len(own := np.flatnonzero(np.isin(distinct.astype("S1"), _NUMBER_STARTS))):
            numbers = np.array(list(map(_as_number, distinct[own].tolist())))
            is_null[own] |= rule.rows_lacking(numbers[:, None]) & ~np.isnan(numbers)
        return is_null[places]

    def lacks(first: int, block: Array) -> Flags:
        return np.logical_or.reduce([are_null(name, first, len(block)) for name in rows.keys])

    gap, own_count = (rows.total_rows, ""), 0
    with job.team.collective_errors():
        for first, count in rows.spans():
            nulls = {name: are_null(name, first, count) for name in rows.keys}
            own_count += int(np.logical_or.reduce(list(nulls.values())).sum())
            gap = min(
                [gap, *((first + int(n.argmax()), key) for key, n in nulls.items() if n.any())]
            )
    row, name = min(job.team.allgather(gap))
    if not (count := int(job.team.reduce(own_count))):
        return rows
    if drops and count < rows.total_rows:
        return without_rows(rows, own_count, lacks)
    finding = f"{rows.locate(row, NO_COLUMN)}: the key {name!r} is missing"
    if count == rows.total_rows:
        raise InputError(f"{finding}, here and in every other row")
    purpose = f"to leave out {count:,} of {rows.total_rows:,} rows"
    raise Question(finding, Answer({"missing": "drop"}, purpose))


def label_groups(inputs: Sequence[Dataset]) -> tuple[list[Labels], int]:
    """Number the groups of all inputs alike. Returns each input's labels, and the group count."""
    job, labels, count = inputs[0].job, list[Labels](), 1
    for names in zip(*(rows.keys for rows in inputs), strict=True):
        sides = [_blocks_of(rows, name) for rows, name in zip(inputs, names, strict=True)]
        own, distinct = _number(job, sides, _spell_alike)
        if labels:
            sides = [_combined(*each, distinct) for each in zip(labels, own, strict=True)]
            own, distinct = _number(job, sides, list)
        labels, count = own, distinct
    return labels, count


def _keys_of(rows: Dataset, name: str, first: int, count: int) -> Array:
    """Not collective."""
    return rows.keys[name].take(rows.numbering.reported(np.arange(first, first + count)))


def _blocks_of(rows: Dataset, name: str) -> Iterator[tuple[int, Array]]:
    return ((first, _keys_of(rows, name, first, count)) for first, count in rows.spans())


def _combined(a: Labels, b: Labels, count_b: int) -> Iterator[tuple[int, Array]]:
    return ((first, labels * count_b + b[first]) for first, labels in a.drain())


def _number(
    job: Job,
    sides: Sequence[Iterator[tuple[int, Array]]],
    compared_as: Callable[[list[Array]], list[Array]],
) -> tuple[list[Labels], int]:
    """Replace each value by its place among the distinct values of all sides and ranks."""
    coded = [SpillDict[int, tuple[Array, Ints]](job.budget) for _ in sides]
    tables = []
    for blocks, own in zip(sides, coded, strict=True):
        found: list[Array] = []
        with job.team.collective_errors():
            for first, values in blocks:
                own[first] = distinct, _ = _distinct(values)
                found.append(distinct)
                if sum(map(len, found[1:])) > len(found[0]):  # so that each merge pays for itself
                    found = [_distinct(np.concatenate(found))[0]]
                    job.budget.require(BYTES_A_GROUP * len(found[0]), "so many groups")
        job.budget.require(32 * int(job.team.reduce(sum(map(len, found)))), "so many groups")
        everyone = [each for found in job.team.allgather(found) for each in found]
        tables.append(np.sort(_distinct(np.concatenate(everyone))[0]))
    job.budget.require(BYTES_A_GROUP * sum(map(len, tables)), "so many groups")
    keys, numbers = np.unique(np.concatenate(compared_as(tables)), return_inverse=True)
    labels = [Labels(job.budget) for _ in sides]
    by_side = np.split(numbers, [len(tables[0])])
    for own, table, of_table, result in zip(coded, tables, by_side, labels, strict=False):
        for first, (distinct, places) in own.drain():
            result[first] = of_table[table.searchsorted(distinct)][places]
    return labels, len(keys)


def _distinct(values: Array) -> tuple[Array, Ints]:
    """Not collective. The distinct values in no set order, and each value's place among them."""
    if values.dtype == object:
        return np.unique(values, return_inverse=True)
    words = in_words(bytes_of(values).reshape(len(values), -1), np.dtype(np.uint8))
    places, firsts = number_distinct(words)
    return values[firsts], places


def _spell_alike(tables: list[Array]) -> list[Array]:
    """Not collective. Spell equal values alike, such as 7, 7.0 and "7", in whichever input."""
    if all(table.dtype.kind == "i" for table in tables):
        return tables
    has_floats = any(table.dtype.kind == "f" for table in tables)

    def spelled(key: bytes) -> bytes:
        if has_floats and math.isfinite(number := _as_number(key)):
            key = repr(number + 0.0).encode()
        if instant := _INSTANT.fullmatch(key):  # formats differ in their zeros and separators
            day, time, fraction, zone = instant.groups(b"")
            zone = b"Z" if zone and not zone.strip(b"+-:0Z") else zone.replace(b":", b"")
            return (b"%s %s.%s%s" % (day, time, fraction, zone)).removesuffix(b" 00:00:00.")
        return whole[1] if (whole := _WHOLE_FLOAT.fullmatch(key)) else _TRUTHS.get(key, key)

    texts = (table if table.dtype == object else table.astype("S") for table in tables)
    return [np.array(list(map(spelled, table.tolist())), object) for table in texts]


def _as_number(text: bytes) -> float:
    """NaN for text that is no number."""
    try:
        return float(text)
    except ValueError:
        return math.nan
