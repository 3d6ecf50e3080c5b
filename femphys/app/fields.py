"""The [fields.NAME] tables of a study file: where a field's data come from, and their noise."""

import contextlib
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from femphys.app.parameters import read_distribution
from femphys.core.errors import InputError
from femphys.core.layouts import column_key
from femphys.core.model import Model, units_of
from femphys.core.noise import Noise
from femphys.core.numerals import is_numeral
from femphys.core.observed import Draws, Observed, add_noise
from femphys.core.schema import Positive, Section, Seed, at
from femphys.core.tables import Table, read_table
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
    table: Table | None = None
    value_columns: list[str] = field(default_factory=list)
    sensors: dict[str, np.ndarray] = field(default_factory=dict)
    unit: str | None = None  # of its data, and in the end the model's

    @classmethod
    def read(cls, name: str, table: Any, find: Callable[[str], Path]) -> "Field":
        """`find` turns a name in the file into a path."""
        self = cls(name, FieldSection.read(table, f"fields.{name}"))
        with at(f"fields.{name}"):
            self._check_keys()
            if self.section.data is not None:
                self._read_table(find(self.section.data))
            self.unit = next(filter(None, self._stated_units()), None)
        return self

    def observe(self, of_model: str | None, find: Callable[[str], Path]) -> None:
        """Make its observations and their noise, in the model's unit if that has one."""
        section = self.section
        self.unit = of_model or self.unit
        scale = conversion(section.unit, self.unit)
        values = None if section.values is None else scale * _array(section.values, "values")
        if self.table is not None:
            values = self._numbers(self.value_columns)
        if section.snr is None:
            self.noise = self._noise(find, values, scale)
        if values is not None:
            self.observed = Observed(values, self.noise)

    def place_sensors(self, model: Any, own_name: str, columns: tuple[str, ...]) -> Model:
        """The model with its sensors where the table's coordinate or time columns put them."""
        found = [name for name in columns if self.table is not None and name in self.table]
        if self.table is None or not found:
            return model
        for name in found:
            factor = self.table.factor(name, units_of(model).get(name))
            self.sensors[name] = factor * self.table.numbers(name)
        try:
            return model.with_sensors(own_name, self.sensors)
        except KeyError as lack:
            raise InputError(
                f"{self.table.path} places the sensors by {', '.join(found)}, "
                f"so it also needs the column {lack}."
            ) from None

    def axis(self, units: dict[str, str]) -> tuple[str, np.ndarray] | None:
        """What its rows are drawn against: the one coordinate that varies, or else their time."""
        varying = [name for name, places in self.sensors.items() if np.ptp(places) > 0]
        if len(varying) == 1:
            (name,) = varying
            return f"{name} ({units[name]})" if units.get(name) else name, self.sensors[name]
        if self.table is not None and not varying and column_key(self.name) != "time":
            with contextlib.suppress(InputError):  # there is none, or it holds dates or gaps
                times, unit = self.table.numbers("time"), self.table.unit("time")
                if (np.diff(times) > 0).all():
                    return f"time ({unit})" if unit else "time", times
        return None

    def _stated_units(self) -> list[str | None]:
        """The study file's, and then those of the columns of values."""
        table = self.table
        in_table = [table.unit(name) for name in self.value_columns] if table else []
        return [unit if unit != "-" else None for unit in (self.section.unit, *in_table)]

    def _unit_of_bare_numbers(self) -> str | None:
        """A column without a unit has that of the values beside it, or else the study file's."""
        study, *in_table = self._stated_units()
        return next(filter(None, in_table), study)

    def _require_unit(self) -> None:
        own = self._unit_of_bare_numbers()
        if own and self.unit and not self.section.unit and not same_unit(self.unit, own):
            raise InputError(
                f"The data are in {own} and the model in {self.unit}, so the noise could be in "
                f'either. Say which, as in unit = "{own}".'
            )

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

    def _read_table(self, path: Path) -> None:
        section = self.section
        chosen = [section.column] if isinstance(section.column, str) else section.column
        if chosen:
            self.table, self.value_columns = read_table(path, chosen, section.sheet), chosen
        else:
            self._find_values(path)

    def _find_values(self, path: Path) -> None:
        """They are under `value` or, failing that, under the field's name."""
        stems, sheet = ("value", self.name), self.section.sheet
        with contextlib.suppress(InputError):  # alone first, since a title may hold the name too
            self.table = read_table(path, ("value", "value_0", "value_1"), sheet)
        if not self._columns("value"):
            self.table = read_table(path, [*stems, *(f"{stem}_0" for stem in stems)], sheet)
        assert self.table is not None
        names = list(filter(None, self.table.names))
        is_other_letter = len(self.name) == 1 and self.name not in [name[0] for name in names]
        named = [] if is_other_letter or self._columns("value") else self._columns(self.name)
        self.value_columns = self._columns("value") or named or ["value"]
        if names and self.value_columns[0] not in self.table:
            raise InputError(
                f"{path} has no column 'value' or {self.name!r}. Its columns are: "
                f"{', '.join(names)}. Choose one with the key `column`."
            )

    def _columns(self, stem: str) -> list[str]:
        """The table's column `stem`, or else stem_0, stem_1, ..."""
        if self.table is None:
            return []
        pattern = rf"{re.escape(column_key(stem))}(\d+)"
        matches = (re.fullmatch(pattern, column_key(name)) for name in self.table.names)
        indices = sorted({int(match[1]) for match in matches if match})
        if indices and stem in self.table:
            raise InputError(f"{self.table.path} has both {stem} and {stem}_{indices[0]}.")
        if indices != list(range(len(indices))):
            raise InputError(
                f"{self.table.path}: components count from {stem}_0 without gaps, "
                f"and it has {', '.join(f'{stem}_{index}' for index in indices)}."
            )
        return [stem] if stem in self.table else [f"{stem}_{index}" for index in indices]

    def _numbers(self, columns: list[str]) -> np.ndarray:
        assert self.table is not None
        table, unstated = self.table, conversion(self._unit_of_bare_numbers(), self.unit)
        factors = [table.factor(c, self.unit) if table.unit(c) else unstated for c in columns]
        numbers = table.matrix(columns, allow_missing=True) * factors
        if np.isinf(numbers).any():
            row = int(np.argmax(np.isinf(numbers).any(axis=1)))
            raise InputError(f"{self.table.where(row)}: a number is infinite.")
        return numbers[:, 0] if len(columns) == 1 else numbers

    def _noise(self, find: Callable[[str], Path], values: np.ndarray | None, scale: float) -> Noise:
        """`scale` takes the numbers of the study file to the model's unit."""
        section = self.section
        std, level = section.std, section.level
        if section.covariance is not None or not isinstance(std, str | None):
            self._require_unit()
        if isinstance(std, dict):
            if level is not None:
                raise InputError("With a level, std must be known: the level multiplies it.")
            std, level = None, std
        elif isinstance(std, str) and std.endswith("%") and is_numeral(std[:-1].strip()):
            raise InputError("For noise in percent, give a fraction, as in relative = 0.02.")
        elif isinstance(std, str):
            std = self._std_column([std], values)
        elif std is not None:
            std = scale * _array(std, "std")
        elif section.covariance is None and self._columns("std"):
            std = self._std_column(self._columns("std"), values)
        covariance = section.covariance
        if isinstance(covariance, str):
            covariance = read_table(find(covariance)).matrix()
        if level is not None and all(part is None for part in (std, covariance, section.relative)):
            self._require_unit()
            std = None if scale == 1 else scale  # the level itself stays in the study's unit
        if all(part is None for part in (std, level, covariance, section.relative)):
            instead = " or snr" if values is None else " or a std column" if self.table else ""
            raise InputError(f"The noise is missing. Give std{instead}.")
        return Noise(
            std=std,
            relative=None if section.relative is None else _array(section.relative, "relative"),
            covariance=None if covariance is None else scale**2 * _array(covariance, "covariance"),
            dof=section.dof,
            level=None if level is None else read_distribution(level),
        )

    def _std_column(self, columns: list[str], values: np.ndarray | None) -> np.ndarray:
        if self.table is None or values is None or is_numeral(columns[0]):
            raise InputError(f"std should be a number, not the text {columns[0]!r}.")
        rows = values.reshape(len(values), -1)
        if len(columns) not in (1, rows.shape[1]):
            raise InputError(f"{self.table.path} needs one std column, or one for each value.")
        std = np.broadcast_to(self._numbers(columns).reshape(len(rows), -1), rows.shape)
        bad = (~(std > 0) & ~np.isnan(rows)).any(axis=1)
        if bad.any():
            raise InputError(f"{self.table.where(int(np.argmax(bad)))}: std must be positive.")
        return np.where(np.isnan(rows), np.nan, std).reshape(values.shape)


def _array(value: Any, key: str) -> np.ndarray:
    cells = np.array(value, dtype=object)
    if any(isinstance(cell, list) for cell in cells.flat):
        raise InputError(f"The rows of {key} must be of equal length.")
    for cell in cells.flat:
        if type(cell) not in (int, float):
            raise InputError(f"{key} should be a number or a list of numbers, not {cell!r:.60}.")
    return cells.astype(float)
