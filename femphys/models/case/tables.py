"""All tables of a case file. To add one, write a `Table` and give it a line in `Tables`."""

import functools
import keyword
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from femphys.core.errors import InputError
from femphys.core.schema import Number, Section, at
from femphys.models.case.base import Table
from femphys.models.case.boundaries import Boundary
from femphys.models.case.conduction import Conduction
from femphys.models.case.fluids import Air, Blood
from femphys.models.case.formula import RESERVED
from femphys.models.case.gas import GasTable
from femphys.models.case.impedance import Impedance
from femphys.models.case.mesh import Mesh
from femphys.models.case.reading import Reading, current
from femphys.models.case.sensors import SensorTable
from femphys.models.case.solid import Solid
from femphys.models.case.stepping import Output, Solver, Time
from femphys.models.case.trees import TreeTable
from femphys.models.case.units import Units
from femphys.models.case.values import Load

if TYPE_CHECKING:
    from femphys.models.case.build import Build

FORMAT = 1


class Tables(Section):
    """They are added to the problem in this order."""

    format: int = FORMAT
    title: str | None = None
    units: Any
    parameters: Any = None
    make: Any = None
    gravity: list[Load] | None = None
    mesh: Mesh
    time: Time | None = None
    solver: Solver | None = None
    solid: Solid | None = None
    air: Air | None = None
    blood: Blood | None = None
    conduction: Conduction | None = None
    trees: dict[str, TreeTable] = Field(default={})
    boundary: list[Boundary] = Field(default=[])
    gas: GasTable | None = None
    impedance: Impedance | None = None
    sensors: dict[str, SensorTable] = Field(default={})
    output: Output | None = None

    def each(self) -> Iterator[tuple[str, str, Table]]:
        """Every table, after its place in the file and its name."""
        for key in type(self).model_fields:
            found = getattr(self, key)
            if isinstance(found, dict):
                tables = [(f"{key}.{name}", name, table) for name, table in found.items()]
            elif isinstance(found, list):
                tables = [(f"{key} {n}", key, table) for n, table in enumerate(found, start=1)]
            else:
                tables = [(key, key, found)]
            yield from (entry for entry in tables if isinstance(entry[2], Table))

    @functools.cached_property
    def offered(self) -> dict[str, str]:
        """The units of all that sensors may read."""
        return {k: v for _, _, table in self.each() for k, v in table.offers(self).items()}

    def check(self) -> None:
        if not (self.solid or self.conduction):
            raise InputError("It has no equations: add [solid] or [conduction].")
        for _, name, table in self.each():
            table._name = name
        for name in self.trees:
            if not re.fullmatch(r"\w[\w -]*", name) or name in ("air", "blood", "pore", "body"):
                raise InputError(f"A tree cannot be named {name!r}. Use a word such as airway.")
        for place, _, table in self.each():
            with at(place):
                table.check(self)

    def add_to(self, build: "Build") -> None:
        for action in ("add_to", "finish"):
            for place, _, table in self.each():
                with at(place):
                    getattr(table, action)(build)


class ParameterTable(Section):
    value: Number
    unit: str = ""
    lower: Number = -math.inf
    upper: Number = math.inf


def read_tables(source: dict[str, Any], folder: Path) -> tuple[Tables, Reading]:
    """The checked tables. Those that the others refer to are read first."""
    if source.get("format", FORMAT) != FORMAT:
        raise InputError(f"This femphys reads format {FORMAT}, not {source['format']!r}.")
    if "model" in source:
        raise InputError("This is a study file, not a case file: run it with `femphys study`.")
    if "units" not in source:
        raise InputError(
            'The table [units] is missing, with length = "mm" and pressure = "kPa", say.'
        )
    parameters = read_parameters(source)
    defaults = {name: table.value for name, table in parameters.items()}
    reading = Reading(folder, Units.read(source["units"], "units"), defaults)
    if "make" in source:
        from femphys.models.case.make import Make

        make = Make.read(source["make"], "make")
        with at("make"):
            reading.made = make.folder(reading)
    token = current.set(reading)
    try:
        if isinstance(boundaries := source.get("boundary", []), dict):
            raise InputError("Write [[boundary]] above each condition, with two pairs of brackets.")
        if isinstance(boundaries, list):  # one by one, so that an error has its table's number
            numbered = enumerate(boundaries, start=1)
            source = source | {"boundary": [Boundary.read(b, f"boundary {n}") for n, b in numbered]}
        tables = Tables.read(source | {"parameters": parameters, "units": reading.units}, "")
        tables.check()
    finally:
        current.reset(token)
    _check_labels(tables, reading)
    return tables, reading


def _check_labels(tables: Tables, reading: Reading) -> None:
    """Refuse a parameter that is labelled in one unit and would be taken in another."""
    in_own_unit = {"haemoglobin"}
    if any(tree.unit for tree in tables.trees.values()):
        in_own_unit |= {"points", "diameter"}
    for key, name in reading.bare:
        if key in in_own_unit or not (table := tables.parameters.get(name)):
            continue
        own, factor = reading.units.counterpart(table.unit)
        if not math.isclose(factor, 1):
            raise InputError(
                f"parameters.{name}: its unit is {table.unit}, but `{key}` takes it in {own}, and "
                f"parameters are not converted. Write value = {factor * table.value:.12g}, "
                f'unit = "{own}", or convert it in the formula, as in "{name} * {factor:.12g}". '
                f"If the value is in {own} already, change only the unit."
            )


def read_parameters(source: dict[str, Any]) -> dict[str, ParameterTable]:
    tables = {}
    for name, table in source.get("parameters", {}).items():
        if (
            not (name.isidentifier() and name.isascii())
            or keyword.iskeyword(name)
            or name in RESERVED
        ):
            raise InputError(f"A parameter cannot be named {name!r}: formulas could not use it.")
        tables[name] = ParameterTable.read(table, f"parameters.{name}")
    return tables
