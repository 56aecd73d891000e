"""The names of columns, and the angles that they may stand for."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

ALONG = {"lat": "lat", "dec": "lat", "lon": "lon", "ra": "lon"}  # each angle's role on a sphere

_ANGLES = {
    "lat": re.compile("lat|latitude|breite"),
    "lon": re.compile("lon|lng|long|longitude|laenge"),
    "ra": re.compile("(ra|(right)?ascension)(j|b|icrs|fk|mean|stack|deg)*|alpha(win)?(j|b|sky)"),
    "dec": re.compile(
        "(de|dec|decl|declination)(j|b|icrs|fk|mean|stack|deg)*|delta(win)?(j|b|sky)"
    ),
}
# Beside one of these words, a column holds an angle's error or change, as in pm_ra or e_RAJ2000.
_NO_POSITION = re.compile("e|err|errors?|sig|sigma|std|unc|ivar|var|corr|cov|pm|offset|diff|delta")
_OTHER_SPHERES = re.compile("ecl|ecliptic|gal|galactic")
_DEGREES_IN = {"arcmin": 1 / 60, "arcsec": 1 / 3600, "mas": 1 / 3_600_000}
_DEGREES_IN |= dict.fromkeys(["rad", "radian", "radians"], 180 / math.pi)
_DEGREES_IN |= dict.fromkeys(["h", "hr", "hour", "hours", "hourangle"], 15.0)


class AnglePair(NamedTuple):
    """The two columns of a position on the Earth or in the sky."""

    columns: tuple[int, int]  # ascending
    order: str  # "lat,lon" or "lon,lat"
    is_sky: bool


def plain_names(columns: int) -> list[str]:
    return [f"x{column}" for column in range(columns)]


def distinct_names(names: Iterable[str]) -> list[str]:
    """Make names unique and fill in blanks. A blank first name is the index of pandas or R."""
    taken: dict[str, None] = {}
    for column, given in enumerate(names):
        name = " ".join(given.split()) or (f"x{column}" if column else "index")
        while name in taken:
            name = f"{name}_{column}"
        taken[name] = None
    return list(taken)


def words_of(name: str) -> str:
    """Split a name into lower-case words, so that userID becomes "user id"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.:/ -]+", " ", name).lower().strip()


def angle_in(name: str) -> str:
    """Return the angle that a name denotes, as "lat" for pickup_latitude or "ra" for RAJ2000.

    The result is empty if the name denotes no angle.
    """
    return _split_angle(name)[0]


def angle_pairs(names: Sequence[str], among: Iterable[int] | None = None) -> list[AnglePair]:
    """Find the lat/lon and ra/dec pairs, preferring names with a common rest such as pickup_."""
    found: dict[str, dict[int, str]] = {angle: {} for angle in _ANGLES}
    for column in range(len(names)) if among is None else among:
        angle, rest = _split_angle(names[column])
        if angle:
            found[angle][column] = rest
    pairs = []
    for north, east in (("lat", "lon"), ("dec", "ra")):
        every = [(a, b) for a in found[north] for b in found[east]]
        for a, b in [(a, b) for a, b in every if found[north][a] == found[east][b]] or every:
            order = "lat,lon" if a < b else "lon,lat"
            pairs.append(AnglePair((min(a, b), max(a, b)), order, east == "ra"))
    return sorted(pairs)


def to_degrees(name: str, unit: object) -> float:
    """Return the factor that converts an angle's column from `unit` to degrees, or else 1."""
    factor = _DEGREES_IN.get(str(unit).strip().lower(), 1.0)
    return factor if factor != 1 and angle_in(name) else 1.0


def astropy_units(yaml: bytes) -> dict[str, str]:
    """Return each column's unit from the YAML that astropy saves in Parquet or HDF5."""
    return dict(re.findall(r"- \{name: '?([^,']+)'?, unit: (\w+)", yaml.decode(errors="replace")))


@functools.lru_cache(2**12)
def _split_angle(name: str) -> tuple[str, str]:
    """Return the angle that a name denotes, and the rest of the name."""
    text = re.sub(r"^(alpha|delta)(win)? ", r"\1\2", words_of(name).replace("ä", "ae"))
    words = re.findall("[a-z]+", text)
    found = [
        (angle, word) for angle, known in _ANGLES.items() for word in words if known.fullmatch(word)
    ]
    if len({angle for angle, _ in found}) != 1 or any(map(_NO_POSITION.fullmatch, words)):
        return "", ""
    angle, word = found[0]
    if any(map(_OTHER_SPHERES.fullmatch, words)):  # their lat and lon are no place on the Earth
        return "", ""
    stem = re.match("ra|de(clination|cl|c)?|alpha|delta", word) if angle in ("ra", "dec") else None
    rest = text.replace(word, word[stem.end() :] if stem else "", 1)
    return angle, "_" * name.startswith("_") + rest  # VizieR has both _RAJ2000 and RAJ2000
