"""The [model] or [[model]] tables of a study file, one class for each kind of model."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pydantic

from femphys.app.python_models import builtin_model, python_model
from femphys.core.errors import InputError, unknown_name
from femphys.core.model import Model, accepted_names
from femphys.core.schema import Count, Positive, Section, Seed, at

if TYPE_CHECKING:
    from femphys.app.fields import Field
    from femphys.app.study import Study


class ModelSection(Section):
    name: str = ""
    depends_on: list[str] = pydantic.Field(default=[])

    def build(self, study: "Study") -> Model:
        raise NotImplementedError

    def own(self, names: list[str]) -> set[str]:
        """The study's parameters, also as this model calls them."""
        return {*names, *(name.removeprefix(f"{self.name}_") for name in names)}


class Builtin(ModelSection):
    builtin: str
    settings: dict[str, Any] = pydantic.Field(default={})

    def build(self, study: "Study") -> Model:
        return builtin_model(self.builtin, self.settings)


class Python(ModelSection):
    python: str
    settings: dict[str, Any] = pydantic.Field(default={})

    def build(self, study: "Study") -> Model:
        source = self.python.rpartition(":")[0]
        if source.endswith(".py"):
            study.file(source)
        names = self.own(study.parameter_names)
        return python_model(self.python, study.folder, self.settings, names)


class CaseFile(ModelSection):
    case: str
    settings: dict[str, Any] = pydantic.Field(default={})

    def build(self, study: "Study") -> Model:
        from femphys.models import Case

        case = Case(study.file(self.case), self.settings)
        study.inputs += case.depends_on
        if not case.tables.sensors:
            raise InputError(
                f"{self.case} has no [sensors.NAME] table, so the model has no fields."
            )
        return case


class Command(ModelSection):
    command: list[str]
    outputs: dict[str, Any]
    templates: list[str] | dict[str, str] = pydantic.Field(default=[])
    files: list[str] = pydantic.Field(default=[])
    parameters: list[str] | None = None
    timeout: Positive | None = None
    retries: Seed = 0
    cores: Count | None = None
    keep: Literal["failed", "all", "none"] = "failed"
    units: dict[str, str] = pydantic.Field(default={})

    def build(self, study: "Study") -> Model:
        from femphys.runs.external import External

        templates = self.templates.values() if isinstance(self.templates, dict) else self.templates
        for name in (*templates, *self.files):
            study.file(name)
        known = {*self.outputs, *self.own(study.parameter_names)}
        for name in self.units.keys() - known:
            raise unknown_name("name in units,", name, sorted(known))
        program = External(
            self.command,
            {name: self._output(name, study) for name in self.outputs},
            templates=self.templates,
            files=self.files,
            parameters=self.parameters or [],
            timeout=self.timeout,
            retries=self.retries,
            cores=self.cores,
            keep=self.keep,
            units=self._units_of_data(study) | self.units,
            root=study.folder.resolve(),
            folder=study.out / "folders",
        )
        for path in map(Path, program.depends_on):  # the report lists these
            if path.is_relative_to(program.root):
                study.file(str(path.relative_to(program.root)))
        if self.parameters is not None or not study.has_one_model:
            return program
        # A parameter that never reaches the program would look like one that data cannot inform.
        placed = accepted_names(program) or []
        unplaced = [name for name in study.parameter_names if name not in placed]
        if placed and unplaced:
            raise InputError(
                f"No template or argument holds {{{{{unplaced[0]}}}}}, only {', '.join(placed)}. "
                f"If the program reads {unplaced[0]} from parameters.json, list it in `parameters`."
            )
        for name in () if self.templates else (*self.files, *self.command):
            if _holds_placeholder(study.folder / name, unplaced):
                raise InputError(
                    f"{name} holds placeholders. List it in `templates`, or list in `parameters` "
                    "what the program reads from parameters.json."
                )
        return dataclasses.replace(program, parameters=unplaced)

    def _field(self, name: str, study: "Study") -> "Field | None":
        return study.fields.get(f"{self.name}_{name}" if self.name else name)

    def _units_of_data(self, study: "Study") -> dict[str, str]:
        """The program is expected to write in these, unless the table says otherwise."""
        fields = {name: self._field(name, study) for name in self.outputs}
        return {name: field.unit for name, field in fields.items() if field and field.unit}

    def _output(self, name: str, study: "Study") -> Any:
        """A table is read at the times of the field's data, if those are numbers."""
        from femphys.runs.programs.outputs import Output

        output = Output.of(name, self.outputs[name])
        field = self._field(name, study)
        if field and output.is_table and not output.times and (found := field.times()):
            return dataclasses.replace(output, times=found[0].tolist(), time_unit=found[1])
        return output


def _holds_placeholder(path: Path, parameters: list[str]) -> bool:
    from femphys.runs.programs.templates import names

    try:
        with path.open("rb") as file:
            return not {*names(file.read(2**20))}.isdisjoint(parameters)
    except (OSError, ValueError):  # a folder, or a word that names no file
        return False


class Server(ModelSection):
    umbridge: str
    model: str | None = None
    parameters: list[str] | None = None
    fields: list[str] | dict[str, Count | list[Count]] | None = None
    settings: dict[str, Any] = pydantic.Field(default={})
    version: str | int | None = None
    timeout: Positive | None = None
    retries: Seed = 2

    def build(self, study: "Study") -> Model:
        from femphys.runs.umbridge import UMBridge

        parameters, fields = self.parameters, self.fields
        if not (parameters and fields) and not UMBridge.describes_itself(self.umbridge):
            parameters, fields = parameters or study.parameter_names, fields or list(study.fields)
        if self.version is None:
            study.notes.append("The server's runs are not stored, since its table has no version.")
        return UMBridge(
            self.umbridge,
            parameters=parameters,
            fields=fields,
            name=self.model,
            config=self.settings,
            version=None if self.version is None else str(self.version),
            timeout=self.timeout,
            retries=self.retries,
        )


KINDS: dict[str, type[ModelSection]] = {
    "python": Python,
    "builtin": Builtin,
    "case": CaseFile,
    "command": Command,
    "umbridge": Server,
}


def read_model(tables: Any, place: str, study: "Study") -> Model:
    """The model of one table, or of a list of them joined, with its sensors where the data are."""
    if not isinstance(tables, list):
        parts = [_part(tables, place, study)]
    else:
        parts = [_part(table, f"{place} {n}", study) for n, table in enumerate(tables, start=1)]
    if len(parts) == 1 and not parts[0][0]:
        return parts[0][1]
    from femphys.runs.combine import Combined

    with at(place):
        return Combined(parts)


def _part(table: Any, place: str, study: "Study") -> tuple[str, Model]:
    with at(place):
        kind = _kind(table)
    section = kind.read(table, place)
    with at(place):
        model = section.build(study)
        needed = [study.file(name).resolve() for name in section.depends_on]
    prefix = f"{section.name}_" if section.name else ""
    for field, columns in getattr(model, "sensor_columns", {}).items():
        if prefix + field in study.fields:
            with at(f"fields.{prefix}{field}"):
                model = study.fields[prefix + field].place_sensors(model, field, columns)
    # A user's class may hand its settings to compiled code, where the store cannot see them.
    settings = section.settings if isinstance(section, Python) else None
    if needed or settings:
        from femphys.runs.identity import depending_on

        model = depending_on(model, needed, settings or None)
    return section.name, model


def _kind(table: Any) -> type[ModelSection]:
    if not isinstance(table, dict):
        raise InputError('It should be a table: [model], and below it python = "model.py:model".')
    given = [key for key in KINDS if key in table]
    if len(given) == 1:
        if isinstance(table.get("command"), str):
            raise InputError('No shell runs the command, so give a list: ["solver", "input.txt"].')
        return KINDS[given[0]]
    for key in table:
        if not any(key in kind.model_fields for kind in KINDS.values()):
            raise unknown_name("key", key, KINDS)
    raise InputError(f"Give exactly one of {', '.join(KINDS)}.")
