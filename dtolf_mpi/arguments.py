"""Checks on what users pass, shared by the functions and the commands."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from numbers import Integral, Real

from dtolf_mpi.errors import InputError

DUPLICATE_RULES = ("distinct", "count")
ENGINES = ("auto", "boxes", "blocks")
VECTOR_METRICS = ("euclidean", "manhattan", "chebyshev", "cosine", "haversine", "sky")
PAIR_METRICS = (*VECTOR_METRICS, "hamming", "bits", "lsh")
RECALL_METRICS = ("euclidean", "cosine")
ORDERS = ("lat,lon", "lon,lat", "dec,ra", "ra,dec")
RANKINGS = ("lof", "k-distance", "mean-distance", "global-distance")
SCALES = ("standard", "robust", "minmax")

_MOST_K = 16  # the most values of k in one job


def check_whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_length(name: str, value: object, may_be_zero: bool) -> float:
    length = float(value) if isinstance(value, Real) else math.nan
    if not 0 <= length < math.inf or not (length or may_be_zero):
        least = "of at least 0" if may_be_zero else "above 0"
        raise InputError(f"{name} must be a finite number {least}, not {value!r}")
    return length


def check_probability(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise InputError(f"{name} must be above 0 and at most 1, such as 0.99, not {value!r}")
    return float(value)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def parse_k(k: object) -> list[int]:
    """Return one k or several as a sorted list without repeats."""
    several = isinstance(k, Iterable) and not isinstance(k, str)
    each = sorted({check_whole("k", one) for one in k} if several else [check_whole("k", k)])  # type: ignore[attr-defined]
    if not 1 <= len(each) <= _MOST_K:
        raise InputError(f"k must have 1 to {_MOST_K} values, not {len(each)}")
    return each


def parse_span(text: str) -> tuple[int, int] | None:
    """The first and last number of "3" or "3-5"; None for any other text."""
    found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text)
    return (int(found[1]), int(found[2] or found[1])) if found else None


def parse_within(within: object) -> tuple[float | None, str | None]:
    """Return the radius, and its unit or None, from a number or from text such as "5 km"."""
    if within is None:
        return None, None
    number, unit = within, None
    if isinstance(within, str) or hasattr(within, "unit"):  # as astropy's quantities have
        text = f"{within.value} {within.unit}" if hasattr(within, "value") else str(within)
        found = re.fullmatch(r"\s*([-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?) ?([a-z]*)\s*", text)
        with suppress(ValueError):
            number, unit = (float(found[1]), found[2] or None) if found else (within, None)
    return check_length("within", number, may_be_zero=True), unit


def parse_memory(memory: int | str) -> int:
    """Return bytes. In text, as in Slurm, units are powers of 1024 and the default unit is M."""
    if not isinstance(memory, str):
        return min(check_whole("memory", memory), 2**60)
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])(?:I?B)?)?", memory.upper())
    if not found or not Fraction(found[1]):
        raise InputError(f"memory must be a size such as 500M or 4G, not {memory!r}")
    return min(math.ceil(Fraction(found[1]) * 1024 ** " KMGT".index(found[2] or "M")), 2**60)


def parse_top(top: int | str) -> int | Fraction:
    """Return a count, or for text such as "0.1%" a fraction of the rows."""
    if not isinstance(top, str):
        return check_whole("top", top)
    if re.fullmatch(r"[-+]?[0-9]{1,30}", top):
        return check_whole("top", int(top))
    if re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE]-?[0-9]{1,2})?%", top):
        share = Fraction(top[:-1]) / 100
        if 0 < share <= 1:
            return share
    raise InputError(f"top must be a count of at least 1, or a share such as 0.1%, not {top!r}")
