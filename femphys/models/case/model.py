"""A case file as a model."""

import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from femphys.core.errors import InputError, RunFailed, unknown_name
from femphys.core.schema import at, read_toml
from femphys.fem.model import FiniteElementModel
from femphys.models.case.reading import Reading
from femphys.models.case.tables import Tables, read_tables
from femphys.runs.dependencies.sources import digest_of

if TYPE_CHECKING:
    from femphys.models.case.build import Build


class Case(FiniteElementModel):
    """The model that a case file states. Its parameters are those of [parameters], and its fields
    those of [sensors].

    `changes` are merged into the file's tables, as in {"mesh.box.cells": [20, 20]}. None removes
    a key.
    """

    def __init__(self, file: str | os.PathLike, changes: Mapping[str, Any] | None = None) -> None:
        self._shown, self.file = str(file), Path(file).absolute()
        source = _with_parameter_tables(read_toml(Path(file))[1])
        self._set(source, changes or {})
        # Changes may leave one of the file's own parameters idle.
        excused = self._reading.used | {*(source.get("parameters", ()) if changes else ())}
        for name in self.parameters().keys() - excused:
            error = unknown_name("parameter", name, sorted(excused & {*self.parameters()}))
            raise InputError(
                f"{file}: {error if changes else f'nothing uses the parameter {name!r}.'}"
            )

    def _set(self, source: dict[str, Any], changes: Mapping[str, Any]) -> None:
        for path, value in changes.items():
            change = functools.reduce(lambda v, key: {key: v}, reversed(path.split(".")), value)
            source = _merged(source, _with_parameter_tables(change))
        self._source = json.dumps(source, default=_plain)
        reading = self._reading
        self._content = [digest_of(path) for path in reading.files]
        with at(self._shown):
            try:
                self.complete()
            except RunFailed as failure:
                raise InputError(str(failure)) from None

    @functools.cached_property
    def _read(self) -> tuple[Tables, Reading]:
        with at(self._shown):
            return read_tables(json.loads(self._source), self.file.parent)

    @property
    def tables(self) -> Tables:
        return self._read[0]

    @property
    def _reading(self) -> Reading:
        return self._read[1]

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """The same case on the same ranks, with more changes."""
        case = self.on(self._comm)
        vars(case).pop("_read", None)
        case._set(json.loads(self._source), changes)
        return case

    def replace(self, **settings: Any) -> Self:
        return self.changed(settings)

    def parameters(self) -> dict[str, float | None]:
        return dict(self._reading.parameters)

    @property
    def limits(self) -> dict[str, tuple[float, float]]:  # type: ignore[override]
        return {name: (p.lower, p.upper) for name, p in self.tables.parameters.items()}

    @property
    def units(self) -> dict[str, str]:  # type: ignore[override]
        own, sensors = self._reading.units, self.tables.sensors
        units = {name: table.unit for name, table in self.tables.parameters.items()}
        units |= {name: own.spell(sensor.unit(self.tables)) for name, sensor in sensors.items()}
        units |= {"time": own.time, **dict.fromkeys("xyz", own.length)}
        return {name: unit for name, unit in units.items() if unit}

    def complete(self, *values: float, **named: float) -> dict[str, float]:
        parameters = super().complete(*values, **named)
        times = self.tables.time.grid if self.tables.time else [0.0, 1.0]
        for key, value, allowed in self._reading.bounded:
            for time in times if "t" in value.names else times[:1]:
                if fault := allowed.fault(value.text, float(value(parameters | {"t": time}))):
                    raise RunFailed(f"{key}{f' at t = {time:g}' * ('t' in value.names)}: {fault}")
        return parameters

    def __call__(self, *values: float, **named: float) -> dict[str, np.ndarray]:
        parameters = self.complete(*values, **named)
        defaults, shaping = self._reading.parameters, sorted(self._reading.shaping)
        if not (moved := {n: parameters[n] for n in shaping if parameters[n] != defaults[n]}):
            return self.simulation().run(parameters)
        try:
            simulation = self.changed({"parameters": moved}).simulation()
        except InputError as error:  # these values make no valid mesh, tree or steps
            raise RunFailed(str(error)) from None
        return simulation.run(parameters)

    def domain(self, comm: Any) -> Any:
        with at(f"{self._shown}: mesh"):
            return self.tables.mesh.domain(comm, self._reading)

    def define(self, problem: Any, /, **parameters: Any) -> "Build":  # type: ignore[override]
        """Add all tables to a problem on this case's domain."""
        from femphys.models.case.build import Build

        for name in self.parameters():
            problem.parameter(name)
        with at(self._shown):
            build = Build(problem, self.tables, self._reading)
            self.tables.add_to(build)
        return build

    @property
    def sensor_columns(self) -> dict[str, tuple[str, ...]]:
        return {name: s.columns for name, s in self.tables.sensors.items() if s.columns}

    @property
    def labels(self) -> dict[str, list[str]]:
        """For each sensor, what tells its rows apart, for a search among them."""
        sensors, steps = self.tables.sensors, self._steps
        return {name: [f"{name} {row}" for row in s.rows(steps)] for name, s in sensors.items()}

    @property
    def _steps(self) -> Any:
        return self.tables.time.grid[1:] if self.tables.time else [1]

    def with_sensors(self, field: str, columns: Mapping[str, np.ndarray]) -> Self:
        """The same case, with a sensor at the points or times in these columns."""
        if field not in self.sensor_columns:
            raise unknown_name("field", field, self.sensor_columns)
        return self.changed(
            {"sensors": {field: self.tables.sensors[field].placed(columns, self._steps)}}
        )

    @property
    def depends_on(self) -> list[Path]:
        """The meshes, trees, tables and scripts that the case names."""
        return list(self._reading.files)

    def store_identity(self) -> str:
        """A digest of the tables that decide the output, and of the files that they name."""
        source = json.loads(self._source)
        deciding = {key: source[key] for key in source if key not in ("title", "output")}
        return hashlib.sha256(json.dumps([deciding, self._content]).encode()).hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_read"}

    def __repr__(self) -> str:
        return f"Case({self._shown!r})"


def _merged(table: Any, changes: Any) -> Any:
    if not isinstance(changes, Mapping):
        return changes
    merged = dict(table) if isinstance(table, Mapping) else {}
    for key, value in changes.items():
        merged[key] = _merged(merged.get(key), value)
    return {key: value for key, value in merged.items() if value is not None}


def _with_parameter_tables(source: dict[str, Any]) -> dict[str, Any]:
    """With `young = 6` spelt out as `young = {value = 6}`, so that a change keeps the unit."""
    if "parameters" not in source:
        return source
    if not isinstance(given := source["parameters"], Mapping):
        raise InputError("parameters should be a table, with a line such as young = 6.")
    tables = {n: v if isinstance(v, Mapping | None) else {"value": v} for n, v in given.items()}
    return source | {"parameters": tables}


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
