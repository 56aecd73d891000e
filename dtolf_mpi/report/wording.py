"""Numbers and lists as a sentence has them."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any


def number(value: Any, digits: int = 3) -> str:
    """Such as 1,301 or 0.0123. No digit before the point is rounded away."""
    if isinstance(value, Integral):
        return f"{value:,}"
    if not 1e-5 <= abs(value := float(value)) < 1e15:
        return f"{value + 0.0:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def contrast(value: Any, typical: float) -> tuple[str, str]:
    """Return two unequal numbers with few digits, but enough to tell them apart."""
    closeness = abs(typical) / abs(typical - float(value))
    digits = min(max(3, 2 + int(math.log10(closeness or 1))), 15)
    return number(value, digits + 1), number(typical, digits)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def and_list(items: Sequence[str], most: int = 20) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
