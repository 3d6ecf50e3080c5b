"""Reading a field from a file that a program wrote: a table, JSON, NumPy, or a mesh at sensors."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.core.tables import Table, read_table, read_text
from femphys.core.units import conversion, same_unit
from femphys.runs.outcomes import Fields, Mishap

_MESHES = (".vtu", ".vtk", ".xdmf", ".xmf")


def check_inside(name: str | Path) -> str:
    path = PurePath(name)
    if path.is_absolute() or ".." in path.parts or not path.name:
        raise InputError(f"{name} must be a file inside the run's folder, or runs would collide.")
    return str(path)


@dataclass(frozen=True)
class Output:
    """`key` picks a column, entry or array, by default the field's name. `step` is of a series.

    A table with a column `time` is interpolated at `times`, which may have a `time_unit`.
    """

    file: str
    key: Any = None
    sensors: list[list[float]] | None = None
    step: int = -1
    times: list[float] | None = None
    time_unit: str | None = None

    @classmethod
    def of(cls, field: str, given: Any) -> "Output":
        if isinstance(given, cls):
            return given
        entries: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"file": given}
        known = [entry.name for entry in fields(cls)]
        for name in entries.keys() - known:
            raise unknown_name(f"key of the output {field!r}:", name, known)
        if not isinstance(entries.get("file"), str | Path):
            raise InputError(f'The output {field!r} needs a file name, as in file = "out.csv".')
        output = replace(cls(**entries), file=check_inside(entries["file"]), sensors=None)
        if output.times is not None:
            try:
                output = replace(output, times=[float(time) for time in output.times])
            except (TypeError, ValueError):
                raise InputError("times is a list of numbers, as in [60, 120].") from None
        if entries.get("sensors") is None:
            return output
        if not output.columns:
            raise InputError(f"Sensors need a mesh ({', '.join(_MESHES)}), not {output.file}.")
        return output._placed(entries["sensors"])

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of a data table that place the sensors."""
        return ("x", "y", "z") if Path(self.file).suffix.lower() in _MESHES else ()

    @property
    def is_table(self) -> bool:
        return Path(self.file).suffix.lower() not in (*_MESHES, ".json", ".npy", ".npz")

    def at(self, columns: Mapping[str, np.ndarray]) -> "Output":
        return self._placed(np.column_stack([columns[c] for c in self.columns if c in columns]))

    def _placed(self, sensors: Any) -> "Output":
        try:
            points = np.asarray(sensors, dtype=float)
        except (TypeError, ValueError):
            points = np.empty(0)
        if points.ndim != 2 or not 1 <= points.shape[1] <= 3 or not np.isfinite(points).all():
            raise InputError("sensors is a list of points, as in [[0.1, 0.2], [0.5, 0.2]].")
        return replace(self, sensors=points.tolist())

    def headings(self, field: str) -> list[str]:
        """Names that mark its table's header."""
        keys = self.key if isinstance(self.key, list) else [self.key]
        usual = [field, "value", f"{field}_0", "value_0"]
        return [key for key in keys if isinstance(key, str)] or usual

    def read(self, field: str, unit: str | None, file: "_File") -> np.ndarray:
        if self.columns and self.sensors is None:
            raise InputError(f"Give the output {field!r} sensors, or its data columns x, y and z.")
        if not file.path.is_file():
            found = ", ".join(sorted(entry.name for entry in file.folder.iterdir())[:20])
            raise Mishap(f"did not write {self.file}. There are: {found}.")
        try:
            return np.asarray(self._read(field, unit, file), dtype=float)
        except Exception as error:  # each reader has errors of its own for a broken file
            if isinstance(error, _OtherUnit) or (isinstance(error, InputError) and self.columns):
                raise
            raise Mishap(f"left no readable {field!r} in {self.file}: {error}") from None

    def _read(self, field: str, unit: str | None, file: "_File") -> Any:
        path, suffix = file.path, file.path.suffix.lower()
        if self.columns:
            from femphys.runs.programs.meshes import sample

            return sample(path, self.key or field, np.array(self.sensors), self.step)
        if suffix == ".npy":
            return _real(np.load(path, allow_pickle=False))
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return _real(_entry(arrays, self.key or field))
        if self.is_table:
            return self._at_times(file.table, _values(file.table, field, self.key, unit))
        value = file.json
        if self.key is None and not isinstance(value, dict):
            return value
        key: Any = field if self.key is None else self.key
        for step in key if isinstance(key, list) else [key]:
            value = value[int(step)] if isinstance(value, list) else _entry(value, step)
        return value

    def _at_times(self, table: Table, values: np.ndarray) -> np.ndarray:
        if not self.times or "time" not in table:
            return values
        own, wanted, unit = table.numbers("time"), np.array(self.times), table.unit("time")
        own *= conversion(unit, self.time_unit)
        if _are_the_same_moments(own, wanted, in_any_unit=not (unit and self.time_unit)):
            return values
        if (np.diff(own) <= 0).any():
            raise ValueError("its times are not the data's, and do not rise from row to row.")
        slack = 1e-6 * np.ptp(own)
        if wanted.min() < own[0] - slack or wanted.max() > own[-1] + slack:
            raise ValueError(
                f"its times go from {own[0]:g} to {own[-1]:g}, "
                f"and the data's from {wanted.min():g} to {wanted.max():g}."
            )
        return np.apply_along_axis(lambda column: np.interp(wanted, own, column), 0, values)


class _OtherUnit(InputError):
    """No other parameters would mend this."""


class _File:
    """Read once, however many fields it holds."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.path, self.headings = folder, folder / name, list[str]()

    @functools.cached_property
    def table(self) -> Table:
        return read_table(self.path, self.headings)

    @functools.cached_property
    def json(self) -> Any:
        return json.loads(read_text(self.path))


def read_outputs(outputs: Mapping[str, Output], units: Mapping[str, str], folder: Path) -> Fields:
    """A table that states a field's unit must state the one in `units`."""
    files = {output.file: _File(folder, output.file) for output in outputs.values()}
    for name, output in outputs.items():
        files[output.file].headings += output.headings(name)
    return {name: out.read(name, units.get(name), files[out.file]) for name, out in outputs.items()}


def _are_the_same_moments(own: np.ndarray, wanted: np.ndarray, in_any_unit: bool) -> bool:
    """Row by row, to the digits that tables have."""
    if own.shape != wanted.shape:
        return False
    gap = np.diff(np.unique(wanted)).min(initial=np.abs(wanted).max()) / 50
    factors = [f**way for f in (1, 60, 1e3, 3600, 86400, 1e6) for way in (1, -1)]
    factors = factors if in_any_unit else [1]
    return any(np.abs(factor * own - wanted).max() <= gap for factor in factors)


def _real(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "c":
        raise ValueError("it is complex.")
    return array


def _entry(entries: Mapping[str, Any], key: str) -> Any:
    if key not in entries:
        raise unknown_name("key", key, entries)
    return entries[key]


def _values(table: Table, field: str, key: Any, unit: str | None) -> np.ndarray:
    columns = _columns(table, field) if key is None else key
    if columns is None:
        values = table.matrix(allow_missing=True)
        return values[:, 0] if values.shape[1] == 1 else values
    for written in map(table.unit, columns if isinstance(columns, list) else [columns]):
        if unit and written and not same_unit(unit, written):
            raise _OtherUnit(
                f"The program writes {field} in {written}, not in {unit}. To convert a study's "
                f'data, give its [model] the key units = {{ {field} = "{written}" }}.'
            )
    read: Any = table.matrix if isinstance(columns, list) else table.numbers
    return read(columns, allow_missing=True)


def _columns(table: Table, field: str) -> Any:
    """A column or a list of them. None stands for the whole of a table without a header."""
    for name in (field, "value"):
        if name in table:
            return name
        if parts := [f"{name}_{i}" for i in range(len(table.names)) if f"{name}_{i}" in table]:
            return parts
    if len(table.names) > 1:
        raise ValueError(f"choose among its columns {', '.join(table.names)} with `key`.")
    return 0 if table.names else None
