"""The types of a case's keys.

A `Value` may vary with parameters, time, position or region, and `Build.value` makes it UFL. A
`Fixed` number shapes the problem, and arrives as a float: a parameter in it rebuilds the case.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from femphys.core.errors import InputError
from femphys.core.schema import Count, Number, at
from femphys.models.case.curves import Curve, CurveTable
from femphys.models.case.formula import AXES, Formula
from femphys.models.case.reading import current

ELSEWHERE = "elsewhere"
ByRegion = dict[str, Formula | Curve]


@dataclass(frozen=True)
class Range:
    """An open interval, or one that includes its lower end."""

    lower: float = -math.inf
    upper: float = math.inf
    closed: bool = False

    def fault(self, text: str, value: float) -> str | None:
        if self.lower < value < self.upper or (self.closed and value == self.lower):
            return None
        subject = (
            f"{value:g}" if text == str(value) or text == f"{value:g}" else f"{text} = {value:g}"
        )
        if not math.isfinite(value):
            return f"{subject} is not finite."
        if self.upper == math.inf:
            return f"{subject} is {'below' if self.closed else 'not above'} {self.lower:g}."
        return f"{subject} is not between {self.lower:g} and {self.upper:g}."


def formula(source: Any, variables: tuple[str, ...] = ()) -> Formula:
    """A number, or a formula of the case's parameters and these variables."""
    if isinstance(source, bool) or not isinstance(source, int | float | str):
        raise ValueError("should be a number or a formula")
    reading = current.get()
    parsed = Formula(source, [*reading.parameters, *variables])
    reading.used |= {*parsed.names}
    return parsed


def within(allowed: Range, variables: tuple[str, ...] = ("t", *AXES)) -> PlainValidator:
    """The validator of a `Value` in a range. With only ("t",) it is the same everywhere."""

    def single(source: Any, key: str) -> Formula | Curve:
        if isinstance(source, dict):
            table = CurveTable.read(source, "")
            curve = table.curve(key, formula(table.scale, ("t",)))
            current.get().bounded.append((key, curve, allowed))
            return curve
        parsed, reading = formula(source, variables), current.get()
        reading.bare += [(key, name) for name in parsed.bare_names]
        if {*parsed.names} <= {*reading.parameters} and (
            fault := allowed.fault(parsed.text, float(parsed(reading.parameters)))
        ):
            raise InputError(fault)
        if parsed.names and parsed.is_uniform:
            reading.bounded.append((key, parsed, allowed))
        return parsed

    def validate(source: Any, info: Any) -> Formula | Curve | ByRegion:
        if not isinstance(source, dict) or {"file", "times"} & {*source} or "x" not in variables:
            return single(source, info.field_name)
        if not source:
            raise ValueError("should name a region")
        by_region = {}
        for region, inner in source.items():
            with at(region):
                by_region[str(region)] = single(inner, info.field_name)
        return by_region

    return PlainValidator(validate)


def _fixed(source: Any, info: Any) -> Any:
    if not isinstance(source, str):
        return source
    parsed, reading = formula(source), current.get()
    reading.shaping |= {*parsed.names}
    reading.bare += [(info.field_name, name) for name in parsed.bare_names]
    return float(parsed(reading.parameters))


def condition(source: Any) -> Formula:
    parsed = formula(source, AXES)
    if parsed.is_uniform or not any(sign in parsed.text for sign in "<>="):
        raise ValueError('should be a condition on position, such as "x > 2 and y == 0"')
    current.get().shaping |= {*parsed.names} - {*AXES}
    return parsed


def _file(name: Any) -> Path:
    if not isinstance(name, str | Path):
        raise ValueError("should be a file's name")
    return current.get().file(str(name))


def names(source: Any) -> list[str]:
    listed = source if isinstance(source, list) else [source]
    if not listed or not all(type(name) in (str, int) for name in listed):
        raise ValueError("should be a name or a number, or a list of them")
    return list(map(str, listed))


Value = Annotated[Any, within(Range())]
PositiveValue = Annotated[Any, within(Range(0))]
NonNegativeValue = Annotated[Any, within(Range(0, closed=True))]
Share = Annotated[Any, within(Range(0, 1))]
Load = Annotated[Any, within(Range(), ("t",))]
PositiveLoad = Annotated[Any, within(Range(0), ("t",))]
NonNegativeLoad = Annotated[Any, within(Range(0, closed=True), ("t",))]

Fixed = Annotated[Number, BeforeValidator(_fixed)]
PositiveFixed = Annotated[Fixed, Field(gt=0)]
FixedCount = Annotated[Count, BeforeValidator(_fixed)]
Point = Annotated[list[Fixed], Field(min_length=2, max_length=3)]
Condition = Annotated[Any, PlainValidator(condition)]
File = Annotated[Path, PlainValidator(_file)]
Names = Annotated[list[str], PlainValidator(names)]


def at_defaults(value: Any, parameters: dict[str, float]) -> list[float]:
    """The numbers that a `Value` takes, as far as they vary with neither time nor position."""
    parts = value.values() if isinstance(value, dict) else [value]
    return [float(part(parameters)) for part in parts if {*part.names} <= {*parameters}]
