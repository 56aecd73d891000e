"""The options for reading inputs, checked alike for the commands and the Python functions."""

import codecs
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from dtolf_mpi.arguments import check_choice, parse_span
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.formats import ALIASES, FORMATS
from dtolf_mpi.io.reader import Hints

_DECIMALS = {"point": ".", "comma": ","}


@dataclass
class ReadOptions:
    """Options for reading. A string is split at commas into a list, except for the ids."""

    columns: Any = None
    id: Any = None
    against_columns: Any = None  # these two are for the second input
    against_id: Any = None
    by: Any = None
    missing: str = "error"
    missing_values: Any = None
    dataset: str | None = None
    format: str | None = None
    encoding: str | None = None
    header: Any = None
    decimal: str | None = None
    total: str | None = None

    def __post_init__(self) -> None:
        for name in ("columns", "against_columns", "by", "missing_values"):
            given = getattr(self, name)
            setattr(self, name, _texts(name, given.split(",") if isinstance(given, str) else given))
        self.id, self.against_id = _texts("id", self.id), _texts("against_id", self.against_id)
        self.header = None if self.header is None else _lines(self.header)
        self.dataset = None if self.dataset is None else str(self.dataset)
        check_choice("missing", self.missing, ("error", "drop"))
        choices = {"format": [*FORMATS, *ALIASES], "decimal": _DECIMALS, "total": ("drop", "keep")}
        for name, allowed in choices.items():
            if getattr(self, name) is not None:
                check_choice(name, getattr(self, name), list(allowed))
        if self.encoding is not None:
            self.encoding = _encoding(self.encoding)

    @property
    def missing_numbers(self) -> tuple[float, ...]:
        return tuple(number for number in map(_number, self.missing_values) if number is not None)

    def hints(self, is_second: bool) -> Hints:
        words = tuple(each for each in self.missing_values if each.lower() != "none")
        columns = (self.against_columns if is_second else ()) or self.columns
        ids = (self.against_id if is_second else ()) or self.id
        decimal = _DECIMALS.get(self.decimal or "")
        files = self.format, self.encoding, self.dataset, self.header, decimal, self.total
        return Hints(*files, words, columns, ids)


def _texts(name: str, given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not (texts := tuple(" ".join(str(each).split()) for each in several)):
        raise InputError(f"{name} is empty")
    return texts


def _number(text: str) -> float | None:
    try:
        return None if math.isnan(float(text)) else float(text)
    except ValueError:
        return None


def _lines(header: Any) -> tuple[int, int]:
    first, last = parse_span(str(header)) or (1, 0)
    if first > last or (last and not first):
        raise InputError(
            f"header must be a line such as 3, lines such as 1-2, or 0, not {header!r}"
        )
    return first, last


def _encoding(given: str) -> str:
    try:
        "".encode(given), b"\0\0\0\0".decode(given, "ignore")
        name = codecs.lookup(given).name
    except (LookupError, TypeError, UnicodeError):
        raise InputError(f"{given!r} is no encoding of text, as cp1252 or utf-16 are") from None
    return "utf-8" if name == "utf-8-sig" else name
