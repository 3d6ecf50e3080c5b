"""The [fields.NAME] tables of a study file: where a field's data come from, and their noise."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from femphys.app.data_tables import DataTable
from femphys.app.parameters import read_distribution
from femphys.core.errors import InputError
from femphys.core.layouts import column_key
from femphys.core.model import Model, units_of
from femphys.core.noise import Noise
from femphys.core.numerals import is_numeral
from femphys.core.observed import Draws, Observed, add_noise
from femphys.core.schema import Positive, Section, Seed, at
from femphys.core.tables import read_table
from femphys.core.units import conversion, same_unit

_NOISE_KEYS = ("std", "relative", "covariance", "dof", "level")


class FieldSection(Section):
    data: str | None = None
    sheet: str | None = None
    column: str | list[str] | None = None
    values: Any = None
    unit: str | None = None
    std: Any = None
    relative: Any = None
    covariance: Any = None
    dof: Positive | None = None
    level: dict[str, Any] | None = None
    snr: Positive | None = None
    draws: Draws = "random"
    seed: Seed | None = None


@dataclass
class Field:
    """A field's table, with its files read."""

    name: str
    section: FieldSection
    noise: Noise | None = None  # None if an SNR sets it
    observed: Observed | None = None  # None if it is made from the truth, or is only planned
    data: DataTable | None = None
    sensors: dict[str, np.ndarray] = field(default_factory=dict)
    unit: str | None = None  # of its data, and in the end the model's

    @classmethod
    def read(cls, name: str, table: Any, find: Callable[[str], Path]) -> "Field":
        """`find` turns a name in the file into a path."""
        self = cls(name, section := FieldSection.read(table, f"fields.{name}"))
        with at(f"fields.{name}"):
            self._check_keys()
            if section.data is not None:
                chosen = [section.column] if isinstance(section.column, str) else section.column
                self.data = DataTable(find(section.data), name, chosen, section.sheet, section.unit)
        self.unit = section.unit or (self.data.unit if self.data else None)
        return self

    def observe(self, of_model: str | None, find: Callable[[str], Path]) -> None:
        """Make its observations and their noise, in the model's unit if that has one."""
        section = self.section
        self.unit = of_model or self.unit
        scale = conversion(section.unit, self.unit)
        values = None if section.values is None else scale * _array(section.values, "values")
        if self.data:
            values = self.data.values(self.unit)
        if section.snr is None:
            self.noise = self._noise(find, scale)
        if values is not None:
            self.observed = Observed(values, self.noise)

    def place_sensors(self, model: Any, own_name: str, columns: tuple[str, ...]) -> Model:
        """The model with its sensors where the table's coordinate or time columns put them."""
        if not self.data or not (found := [name for name in columns if name in self.data.table]):
            return model
        table, units = self.data.table, units_of(model)
        self.sensors = {n: table.numbers(n) * table.factor(n, units.get(n)) for n in found}
        try:
            return model.with_sensors(own_name, self.sensors)
        except KeyError as lack:
            raise InputError(
                f"{table.path} places the sensors by {', '.join(found)}, "
                f"so it also needs the column {lack}."
            ) from None

    def times(self) -> tuple[np.ndarray, str | None] | None:
        """Those of its observations, with their unit."""
        return self.data.times() if self.data and column_key(self.name) != "time" else None

    def axis(self, units: dict[str, str]) -> tuple[str, np.ndarray] | None:
        """What its rows are drawn against: the one coordinate that varies, or else their time."""
        varying = [name for name, places in self.sensors.items() if np.ptp(places) > 0]
        if len(varying) == 1:
            (name,) = varying
            return f"{name} ({units[name]})" if units.get(name) else name, self.sensors[name]
        if not varying and (found := self.times()) and (np.diff(found[0]) > 0).all():
            times, unit = found
            return f"time ({unit})" if unit else "time", times
        return None

    def synthesised(self, clean: np.ndarray, seed: int) -> Observed:
        """Noisy observations of the model's output at the truth."""
        section = self.section
        seed = seed if section.seed is None else section.seed
        return add_noise(
            self.name, clean, snr=section.snr, std=self.noise, draws=section.draws, seed=seed
        )

    def _check_keys(self) -> None:
        given = self.section.model_fields_set
        if "+" in self.name:
            raise InputError("A field's name cannot hold a +, which joins names in the results.")
        clashes = [
            ("data", "values"),
            *itertools.product(("data", "values"), ("snr", "draws", "seed")),
            *itertools.product(["snr"], _NOISE_KEYS),
        ]
        for first, second in clashes:
            if {first, second} <= given:
                raise InputError(f"{first} and {second} exclude each other. Keep one.")
        if "data" not in given and (stray := given & {"sheet", "column"}):
            raise InputError(f"{min(stray)} belongs to a table, and no data file is given.")

    def _noise(self, find: Callable[[str], Path], scale: float) -> Noise:
        """`scale` takes the numbers of the study file to the model's unit."""
        section = self.section
        std, level, covariance = section.std, section.level, section.covariance
        if isinstance(std, dict):
            if level is not None:
                raise InputError("With a level, std must be known: the level multiplies it.")
            std, level = None, std
        elif isinstance(std, str) and std.endswith("%") and is_numeral(std[:-1].strip()):
            raise InputError("For noise in percent, give a fraction, as in relative = 0.02.")
        elif isinstance(std, str) and (not self.data or is_numeral(std)):
            raise InputError(f"std should be a number, not the text {std!r}.")
        elif std is not None and not isinstance(std, str):
            std = self._sure(scale) * _array(std, "std")
        elif self.data and (std or covariance is None):
            std = self.data.std(std, self.unit)
        if isinstance(covariance, str):
            covariance = read_table(find(covariance)).matrix()
        if covariance is not None:
            covariance = self._sure(scale) ** 2 * _array(covariance, "covariance")
        if std is None and covariance is None and section.relative is None:
            if level is None:
                instead = " or a std column" if self.data else " or snr" * (section.values is None)
                raise InputError(f"The noise is missing. Give std{instead}.")
            std = None if self._sure(scale) == 1 else scale  # the level keeps the study's unit
        return Noise(
            std=std,
            relative=None if section.relative is None else _array(section.relative, "relative"),
            covariance=covariance,
            dof=section.dof,
            level=None if level is None else read_distribution(level),
        )

    def _sure(self, scale: float) -> float:
        """The scale, unless a bare number could be in the table's unit or in the model's."""
        own = self.data.unit if self.data else None
        if own and self.unit and not self.section.unit and not same_unit(self.unit, own):
            raise InputError(
                f"The data are in {own} and the model in {self.unit}, so the noise could be in "
                f'either. Say which, as in unit = "{own}".'
            )
        return scale


def _array(value: Any, key: str) -> np.ndarray:
    cells = np.array(value, dtype=object)
    if any(isinstance(cell, list) for cell in cells.flat):
        raise InputError(f"The rows of {key} must be of equal length.")
    for cell in cells.flat:
        if type(cell) not in (int, float):
            raise InputError(f"{key} should be a number or a list of numbers, not {cell!r:.60}.")
    return cells.astype(float)
