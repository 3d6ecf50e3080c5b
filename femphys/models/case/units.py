"""The [units] table. Every number in a case is in these units, or in products of them."""

import contextlib
import math
import unicodedata
from typing import Literal

from femphys.core.errors import InputError, unknown_name
from femphys.core.schema import Section
from femphys.core.units import conversion

_KINDS = {
    "length": "{length}",
    "pressure": "{pressure}",
    "time": "{time}",
    "flow": "{length}^3/{time}",
}
# All that keys take, so that a parameter's label can be compared with the case's unit of its kind
_OF_KEYS = (
    *_KINDS.values(),
    "{length}^2",
    "{length}/{time}^2",
    "{length}^2/{time}",
    "{pressure} {time}",
    "{pressure}/{length}",
    "{pressure} {time}^2/{length}^2",
    "1/{pressure}",
    "1/({pressure} {time})",
    "{length}^3/({pressure} {time})",
    "V",
    "A",
    "S/{length}",
    "ohm {length}^2",
)
# These are known in any case of letters, as ventilators write them.
_USUAL = {
    "length": ("m", "cm", "mm", "um"),
    "pressure": ("Pa", "hPa", "mbar", "kPa", "cmH2O", "mmHg"),
    "time": ("s", "sec", "ms", "min"),
    "flow": ("L/s", "L/sec", "L/min", "mL/s", "mL/sec", "mL/min"),
}
_SPELLINGS = {unit.lower(): unit for units in _USUAL.values() for unit in units}


class Units(Section):
    length: Literal["m", "cm", "mm", "um"]
    pressure: Literal["Pa", "hPa", "mbar", "kPa", "MPa", "cmH2O", "mmHg"]
    time: Literal["s", "ms", "min"] = "s"

    def si(self, length: float = 0, pressure: float = 0, time: float = 0) -> float:
        """The size in SI of the case's unit with these powers. Mass is pressure length time^2."""
        sizes = map(conversion, (self.length, self.pressure, self.time), ("m", "Pa", "s"))
        return math.prod(map(pow, sizes, (length, pressure, time)))

    def factor(self, unit: str | None, kind: str | None = None) -> float:
        """What takes a number in `unit`, which may be of any kind or of one, to the case's."""
        if unit is None or unit == "-":
            return 1.0
        for name, template in _KINDS.items():
            try:
                factor = conversion(_spelt(unit), self.spell(template))
            except InputError:
                continue
            if kind not in (None, name):
                raise InputError(f"{unit} is a unit of {name}, and a {kind} is needed.")
            return factor
        raise unknown_name("unit", unit, _USUAL[kind] if kind else _SPELLINGS.values())

    def counterpart(self, unit: str) -> tuple[str, float]:
        """The case's unit of the same kind and the factor to it, or else the unit itself and 1."""
        for own in map(self.spell, _OF_KEYS):
            with contextlib.suppress(InputError):
                return own, conversion(_spelt(unit), own)
        return unit, 1.0

    def spell(self, template: str) -> str:
        """A unit such as "{length}^3/{time}" in the case's own."""
        return template.format(length=self.length, pressure=self.pressure, time=self.time)


def _spelt(unit: str) -> str:
    return _SPELLINGS.get(unicodedata.normalize("NFKC", unit).replace(" ", "").lower(), unit)
