"""Telling ids, counters, labels and dates from measurements, by their names and their values."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats
from dtolf_mpi.io.names import angle_in, words_of

_LEAST_ROWS = 10  # fewer rows than this show no pattern
_MANY_ROWS = 30  # among this many integer measurements, some value would repeat
_FEW_VALUES = 12

# A PLAIN pattern is unambiguous. A LOOSE one may also match a measurement, such as heat_index.
_PLAIN_ID = re.compile(
    r"(.* )?(ids?|idx|key|zip|zip ?code|post ?code|postal code|plz|uid)( \d+)?|id .*"
    r"|(row|obj|object|spec|osm|geo|u|p|f)id|index|row"
)
_LOOSE_ID = re.compile(r"(.* )?(index|nr|no|num|number|code|serial|row)( \d+)?|#")
_INDEX = re.compile(r"rownames|unnamed \d+|index level \d+")
_PLAIN_LABEL = re.compile(r"(.* )?labels?|class")
_LOOSE_LABEL = re.compile(
    r"(.* )?(class|target|category|cluster|group|type|flag|outlier|anomaly)|(is|has) .*"
)
_DATE_NAME = re.compile(r"(.* )?(date|day|datum|datetime|timestamp)|date .*|.* (at|on)")
_LEAST_DATE = 10_000  # 1927, as spreadsheets count days; 20240506 and Unix times are larger


class Verdict(NamedTuple):
    """The reason why a column is not used as a coordinate."""

    reason: str
    is_sure: bool = True
    is_provisional: bool = False  # whether later rows could overturn it
    is_usable: bool = True  # whether naming the column would let it be read


def judge_table(
    names: Sequence[str], heads: Mapping[int, Floats], are_categories: bool
) -> dict[int, Verdict]:
    """Return verdicts for numeric columns whose first rows may not be measurements.

    Where the values `are_categories`, having few of them is no sign of a label.
    """
    values = {column: head[np.isfinite(head)] for column, head in heads.items()}
    values = {n: head for n, head in values.items() if len(head) and not angle_in(names[n])}
    verdicts = {n: why for n, head in values.items() if (why := judge_by_name(names[n], head))}
    if len(names) == 1:  # a lone column is the data, whatever its values look like
        return verdicts
    dates = [n for n, head in values.items() if n not in verdicts and _are_dates(names[n], head)]
    if len(dates) < len(heads) - len(verdicts) or len(dates) == 1:
        verdicts |= dict.fromkeys(dates, Verdict("may be dates", is_sure=False))
    counts = {n: len(np.unique(head)) for n, head in values.items() if n not in verdicts}
    whole = [column for column in counts if _is_whole(values[column])]
    has_fractions = len(whole) < len(heads) - len(verdicts)
    has_repeats = any(counts[column] < len(values[column]) for column in whole)
    two_valued = [column for column, count in counts.items() if count <= 2]
    for column in whole:
        head, count = values[column], counts[column]
        stands_out = has_fractions or (two_valued == [column] and len(counts) > 1)
        if _counts_rows(head) or (len(head) >= _LEAST_ROWS and _always_rises(head)):
            verdicts[column] = Verdict("may be a row counter", is_sure=False)
        elif count == len(head) >= _LEAST_ROWS and (has_fractions or has_repeats):
            verdicts[column] = Verdict("may be an id", is_sure=False)
        elif count <= min(_FEW_VALUES, len(head) // 2) and stands_out and not are_categories:
            verdicts[column] = Verdict("may be a label", is_sure=False)
    return verdicts


def judge_by_name(name: str, values: Floats) -> Verdict | None:
    """Judge a column by its name. The verdict is sure if the values agree with the name."""
    words, is_whole, distinct = words_of(name), _is_whole(values), len(np.unique(values))
    if _INDEX.fullmatch(words):
        return Verdict("the index")
    if name.endswith((".jd1", ".jd2")):  # the two halves of one of astropy's times
        return Verdict("dates")
    if _PLAIN_ID.fullmatch(words):
        return _named("an id", is_whole, is_provisional=False)
    if _PLAIN_LABEL.fullmatch(words):
        return _named("a label", is_whole, is_provisional=False)
    if _LOOSE_LABEL.fullmatch(words):
        return _named("a label", is_whole and distinct <= max(_FEW_VALUES, len(values) // 2), True)
    if not _LOOSE_ID.fullmatch(words) or not is_whole:  # a refractive index is plainly no id
        return None
    if _counts_rows(values) or np.mean(np.diff(values, prepend=values[0] - 1) == 1) >= 0.8:
        return _named("an id", True, is_provisional=False)
    is_unique = len(values) >= _MANY_ROWS and distinct >= 0.98 * len(values)
    return _named(
        "an id", is_unique or (len(values) >= _LEAST_ROWS and _always_rises(values)), True
    )


def is_named_as_labels(name: str) -> bool:
    """Return whether a column of lists is named like ids or labels, as `input_ids` is."""
    return any(known.fullmatch(words_of(name)) for known in (_PLAIN_ID, _PLAIN_LABEL))


def _named(what: str, agrees: bool, is_provisional: bool) -> Verdict:
    if agrees:
        return Verdict(f"{what}, by its name", is_provisional=is_provisional)
    return Verdict(f"is named like {what} but may be a measurement", is_sure=False)


def judge_array(heads: Mapping[int, Floats]) -> dict[int, Verdict]:
    """Judge an unnamed array. Only a plain counter or label in its first or last column counts."""
    if len(heads) < 2 or len(heads[min(heads)]) < _LEAST_ROWS:
        return {}
    verdicts = {}
    for column in (min(heads), max(heads)):
        others = (head for other, head in heads.items() if other != column)
        if _is_whole(heads[column]) and _counts_rows(heads[column]):
            verdicts[column] = Verdict("may be a row counter", is_sure=False)
        elif set(heads[column].tolist()) in ({0, 1}, {-1, 1}) and not any(map(_is_whole, others)):
            verdicts[column] = Verdict("may be a label", is_sure=False)
    return verdicts


def _are_dates(name: str, values: Floats) -> bool:
    """Detect dates as spreadsheet day numbers, as 20240506, or as Unix seconds or milliseconds."""
    low, high = values.min(), values.max()
    if _DATE_NAME.fullmatch(words_of(name)):
        return bool(low >= _LEAST_DATE)
    if not _is_whole(values):
        return False
    if low >= 19000101 and high <= 21001231:
        return bool(((values // 100 % 100 <= 12) & (values % 100 <= 31)).all())
    are_days = low >= 30_000 and high <= 55_000 and high - low <= 10_000
    return are_days or any(low >= 9e8 * unit and high <= 2.2e9 * unit for unit in (1, 1e3))


def _is_whole(values: Floats) -> bool:
    return len(values) > 0 and bool((values == np.rint(values)).all())


def _always_rises(values: Floats) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _counts_rows(values: Floats) -> bool:
    """Return whether the values are consecutive in some order, as a shuffled row counter's are."""
    ordered = np.sort(values)
    return len(values) > 2 and np.array_equal(ordered, ordered[0] + np.arange(len(values)))
