"""Units as people write them in a table's header, and the factors between them."""

import math
import re
import unicodedata
from collections import Counter

from femphys.core.errors import InputError

_PLAIN = str.maketrans("\u03bc\u2212\u00b7*", "u-  ", "^()")
_PREFIXES = {"": 1.0, "G": 1e9, "M": 1e6, "k": 1e3, "h": 1e2, "d": 0.1, "c": 1e-2, "m": 1e-3}
_PREFIXES |= {"u": 1e-6, "n": 1e-9, "p": 1e-12}
_BASES = ("m", "g", "s", "A", "K", "mol", "rad")
_DERIVED = {
    "N": (1, "kg m/s2"),
    "Pa": (1, "N/m2"),
    "bar": (1e5, "Pa"),
    "J": (1, "N m"),
    "Nm": (1, "N m"),
    "W": (1, "J/s"),
    "V": (1, "W/A"),
    "\u03a9": (1, "V/A"),
    "ohm": (1, "V/A"),
    "S": (1, "A/V"),
    "Hz": (1, "1/s"),
    "L": (1e-3, "m3"),
    "l": (1e-3, "m3"),
}
_WITHOUT_PREFIX = {
    "1": (1, ""),
    "%": (0.01, ""),
    "sec": (1, "s"),
    "min": (60, "s"),
    "h": (3600, "s"),
    "d": (86400, "s"),
    "in": (0.0254, "m"),
    "psi": (6894.757293168, "Pa"),
    "mmHg": (133.322387415, "Pa"),
    "cmH2O": (98.0665, "Pa"),
    "deg": (math.pi / 180, "rad"),
    "°": (math.pi / 180, "rad"),
}


def is_unit(text: str) -> bool:
    """Whether it is made of known symbols. N/A and NA are not, since they mark a missing value."""
    return text.upper() not in ("N/A", "NA") and {*_in_bases(_plain(text))[1]} <= {*_BASES, "°C"}


def same_unit(unit: str, other: str) -> bool:
    """Whether two spellings mean the same, as mm^3 and mm³ do, or MPa and N/mm²."""
    try:
        return math.isclose(conversion(other, unit), 1)
    except InputError:
        return False


def conversion(unit: str | None, to: str | None) -> float:
    """What takes a number in `unit` to one in `to`. It is 1 unless both are stated."""
    if "%" in (unit, to) and "-" in (unit, to):
        return 0.01 if unit == "%" else 100.0
    if not unit or not to or "-" in (unit, to) or unit == to:
        return 1.0
    for text in (unit, to):
        if re.search(r"\)\s*(\^|\*\*|-?\d)|/\s*\d", unicodedata.normalize("NFKC", text)):
            raise InputError(f"Give each symbol in the unit {text!r} its own whole power.")
    own, wanted = _plain(unit), _plain(to)
    if own == wanted or (own == wanted.upper() and not is_unit(unit)):  # a header in capitals
        return 1.0
    (size, powers), (wanted_size, wanted_powers) = _in_bases(own), _in_bases(wanted)
    if powers != wanted_powers:
        raise InputError(f"{unit!r} cannot be converted to {to!r}.")
    return float(f"{size / wanted_size:.14g}")  # a power of ten stays one


def _plain(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).replace("**", "").translate(_PLAIN)


def _in_bases(unit: str) -> tuple[float, Counter[str]]:
    """Its size, and the power of each base. All that stands behind a slash divides."""
    size, powers = 1.0, Counter[str]()
    for place, product in enumerate(unit.split("/")):
        for word in product.split():
            symbol, digits = re.fullmatch(r"(.+?)(-?\d)?", word).groups()  # type: ignore[union-attr]
            power = int(digits or 1) * (-1 if place else 1)
            own_size, own_powers = _symbol(symbol)
            size *= own_size**power
            powers.update({base: power * own for base, own in own_powers.items()})
    return size, powers


def _symbol(symbol: str) -> tuple[float, Counter[str]]:
    """One that is not known, such as °C, is a base of its own."""
    if symbol in _WITHOUT_PREFIX:
        return _scaled(*_WITHOUT_PREFIX[symbol])
    for prefix, size in _PREFIXES.items():
        stem = symbol.removeprefix(prefix) if symbol.startswith(prefix) else ""
        if stem in _BASES:
            return size, Counter([stem])
        if stem in _DERIVED:
            return _scaled(size * _DERIVED[stem][0], _DERIVED[stem][1])
    return 1.0, Counter([symbol])


def _scaled(factor: float, unit: str) -> tuple[float, Counter[str]]:
    size, powers = _in_bases(unit)
    return factor * size, powers
