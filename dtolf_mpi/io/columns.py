"""Which columns are coordinates. Ids, counters and labels must never become some by default."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats
from dtolf_mpi.errors import InputError

HEAD_ROWS = 1000  # by which a column is judged

_LEAST_ROWS = 10  # fewer show no pattern
_FEW_VALUES = 12
_MOST_NAMED = 20  # in a message
_ID_NAME = re.compile(
    r"(.* )?(ids?|idx|index|key|nr|no|num|number|code|zip|zipcode|postcode|plz|serial|uid|row)"
    r"( \d+)?|id .*|(row|obj|object|spec|osm|geo|u|p|f)id|rownames|unnamed \d+|index level \d+|#"
)
_LABEL_NAME = re.compile(
    r"(.* )?(labels?|class|target|category|cluster|group|type|flag|outlier|anomaly)|(is|has) .*"
)
_DATE_NAME = re.compile(r"(.* )?(date|day|datum|datetime|timestamp)|date .*")
_LEAST_DATE = 10_000  # 1927, as spreadsheets count days; 20240506 and Unix times are larger
_ANGLES = {
    "lat": {"lat", "latitude", "breite"},
    "lon": {"lon", "lng", "long", "longitude", "laenge"},
}


class Undecided(InputError):
    """The input is sound, but the user must say what to read."""


class Verdict(NamedTuple):
    """Why a column is no coordinate."""

    reason: str
    is_sure: bool = True


class Choice(NamedTuple):
    names: list[str]  # of all the columns
    used: list[int]
    left_out: dict[int, Verdict]

    def check(self, path: Path) -> None:
        doubts = [column for column, verdict in self.left_out.items() if not verdict.is_sure]
        if doubts:
            found = listing(f"{self.names[n]!r} {self.left_out[n].reason}" for n in doubts)
            them = "it" if len(doubts) == 1 else "them"
            answers = f"{self._option(self.used + doubts)} to use {them}"
            if self.used:
                answers = f"{self._option(self.used)} to leave {them} out, or {answers}"
            raise Undecided(f"{path}: {found}; give {answers}")
        if not self.used:
            raise Undecided(
                f"{path} has no column of coordinates, only {self._reasons()}; "
                "name any that are with --columns"
            )

    def describe(self) -> str:
        used = listing(self.names[column] for column in self.used)
        return f"columns used: {used}; left out: {self._reasons() or 'none'}"

    def _reasons(self) -> str:
        return listing(f"{self.names[n]} ({why.reason})" for n, why in self.left_out.items())

    def _option(self, columns: Iterable[int]) -> str:
        columns = sorted(columns)
        names = [self.names[column] for column in columns]
        if len(names) <= _MOST_NAMED and not any("," in name or name[0] == "-" for name in names):
            return f"--columns {shlex.quote(','.join(names))}"
        runs = (list(run) for _, run in groupby(enumerate(columns), lambda at: at[1] - at[0]))
        return "--columns " + ",".join(f"{run[0][1]}-{run[-1][1]}" for run in runs)


def listing(items: Iterable[str]) -> str:
    texts = list(items)
    shown, more = ", ".join(texts[:_MOST_NAMED]), len(texts) - _MOST_NAMED
    return f"{shown} and {more} more" if more > 0 else shown


def plain_names(columns: int) -> list[str]:
    return [f"x{column}" for column in range(columns)]


def angle_in(name: str) -> str:
    """Such as "lat" in pickup_latitude or decimalLatitude."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("ä", "ae")
    words = set(re.findall("[a-z]+", spaced))
    return "".join(angle for angle, names in _ANGLES.items() if words & names)


def distinct_names(names: Iterable[str]) -> list[str]:
    """A first column with no name is how pandas and R write their index."""
    taken: dict[str, None] = {}
    for column, given in enumerate(names):
        name = " ".join(given.split()) or (f"x{column}" if column else "index")
        while name in taken:
            name = f"{name}_{column}"
        taken[name] = None
    return list(taken)


def find_columns(path: Path, names: Sequence[str], wanted: Iterable[str | int]) -> list[int]:
    """Each of `wanted` is a name, or else a number or a range of numbers."""
    places, found = {name: column for column, name in enumerate(names)}, []
    for each in wanted:
        if each in places:
            found.append(places[str(each)])
        elif span := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", str(each)):
            first, last = int(span[1]), int(span[2] or span[1])
            if not first <= last < len(names):
                known = f"its columns are 0 to {len(names) - 1}"
                raise InputError(f"{path} has no column {each}: {known}")
            found += range(first, last + 1)
        else:
            raise InputError(f"{path} has no column {each!r}: it has {listing(map(repr, names))}")
    if len(set(found)) < len(found):
        raise InputError("--columns names a column twice")
    return found


def judge_table(names: Sequence[str], heads: Mapping[int, Floats]) -> dict[int, Verdict]:
    """Among columns of numbers, given by their first rows, those that may be something else."""
    values = {column: head[np.isfinite(head)] for column, head in heads.items()}
    whole = [n for n, head in values.items() if _is_whole(head) and not angle_in(names[n])]
    verdicts = {}
    for column in whole:
        words = _words(names[column])
        if _ID_NAME.fullmatch(words):
            verdicts[column] = Verdict("an id, by its name")
        elif _LABEL_NAME.fullmatch(words):
            verdicts[column] = Verdict("a label, by its name")
    if len(names) == 1:  # a lone column is the data, whatever it looks like
        return verdicts
    for column, head in values.items():
        if len(head) and head.min() >= _LEAST_DATE and _DATE_NAME.fullmatch(_words(names[column])):
            verdicts.setdefault(column, Verdict("may be dates", is_sure=False))
    counts = {n: len(np.unique(head)) for n, head in values.items() if n not in verdicts}
    whole = [column for column in whole if column in counts]
    has_fractions = len(whole) < len(counts)
    has_repeats = any(counts[column] < len(values[column]) for column in whole)
    two_valued = [column for column, count in counts.items() if count <= 2]
    for column in whole:
        head, count = values[column], counts[column]
        always_rises = len(head) >= _LEAST_ROWS and (head[1:] > head[:-1]).all()
        stands_out = has_fractions or (two_valued == [column] and len(counts) > 1)
        if _counts_rows(head) or always_rises:
            verdicts[column] = Verdict("may be a row counter", is_sure=False)
        elif count == len(head) >= _LEAST_ROWS and (has_fractions or has_repeats):
            verdicts[column] = Verdict("may be an id", is_sure=False)
        elif count <= min(_FEW_VALUES, len(head) // 2) and stands_out:
            verdicts[column] = Verdict("may be a label", is_sure=False)
    return verdicts


def judge_array(head: Floats) -> dict[int, Verdict]:
    """An array is meant to be of one kind, so only the plainest signs count."""
    rows, columns = head.shape
    if columns < 2 or rows < _LEAST_ROWS:
        return {}
    verdicts = {}
    whole = np.flatnonzero((head == np.rint(head)).all(axis=0)).tolist()
    for column in {0, columns - 1}.intersection(whole):
        if _counts_rows(head[:, column]):
            verdicts[column] = Verdict("may be a row counter", is_sure=False)
        elif whole == [column] and np.unique(head[:, column]).tolist() in ([0, 1], [-1, 1]):
            verdicts[column] = Verdict("may be a label", is_sure=False)
    return verdicts


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.:/ -]+", " ", name).lower().strip()


def _is_whole(values: Floats) -> bool:
    return len(values) > 0 and bool((values == np.rint(values)).all())


def _counts_rows(values: Floats) -> bool:
    """In any order, as after sorting by another column."""
    ordered = np.sort(values)
    return len(values) > 2 and np.array_equal(ordered, ordered[0] + np.arange(len(values)))
