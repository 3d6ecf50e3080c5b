"""Several models as one. They share parameters, and may take the fields of earlier ones."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from femphys.core.errors import InputError
from femphys.core.model import (
    Model,
    accepted_names,
    is_expensive,
    is_vectorised,
    of_instances,
    units_of,
)
from femphys.runs.outcomes import Fields, as_fields


@dataclass(frozen=True)
class Part:
    prefix: str  # of its fields, and of the parameters that are its alone
    model: Model

    def sources(self, parameters: Collection[str], fields: Collection[str]) -> dict[str, str]:
        """For each of its inputs, the parameter or earlier field that supplies it."""
        accepted, known = accepted_names(self.model), [*parameters, *fields]
        shared = parameters if accepted is None else [name for name in known if name in accepted]
        sources = {name: name for name in shared}
        for name in known:
            own = name.removeprefix(self.prefix)
            if own != name and (name in parameters if accepted is None else own in accepted):
                sources.pop(name, None)
                sources[own] = name
        for name in _needed_names(self.model):
            if name not in sources and name in fields:
                sources[name] = name
            elif name not in sources:
                raise InputError(
                    f"A combined model needs {name!r}, which is neither a parameter "
                    f"({', '.join(parameters)}) nor a field of an earlier model "
                    f"({', '.join(fields) or 'none'})."
                )
        return sources

    def add_fields(self, fields: Fields, own: Fields, parameters: Collection[str]) -> None:
        for name, value in own.items():
            if self.prefix + name in fields or self.prefix + name in parameters:
                raise InputError(
                    f"The name {self.prefix + name!r} is used twice in the combined models. "
                    "Name the models, as in combine(first=a, second=b), "
                    f"and their fields become first_{name} and second_{name}."
                )
            fields[self.prefix + name] = value


def _needed_names(model: Model) -> list[str]:
    try:
        listed = inspect.signature(model).parameters.values()
    except (TypeError, ValueError):  # compiled callables may have no signature
        return []
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [p.name for p in listed if p.default is p.empty and p.kind not in starred]


class Combined:
    """Models in order, each with a name or "". Analyses run and store each of them apart."""

    def __init__(self, models: Sequence[tuple[str, Model]]) -> None:
        self.parts: list[Part] = []
        for name, model in models:
            if not callable(model):
                raise InputError(f"Only models can be combined, and {model!r:.60} is not callable.")
            if name and not name.isidentifier():
                raise InputError(f"A model's name holds letters, digits and _, unlike {name!r}.")
            prefix = f"{name}_" if name else ""
            inner = model.parts if isinstance(model, Combined) else [Part("", model)]
            self.parts += [Part(prefix + part.prefix, part.model) for part in inner]
        if not self.parts:
            raise InputError("Give at least one model to combine.")
        self.vectorised = all(is_vectorised(part.model) for part in self.parts)
        self.expensive = any(is_expensive(part.model) for part in self.parts)
        self.units: dict[str, str] = {}
        self.sensor_columns: dict[str, tuple[str, ...]] = {}
        for part in self.parts:
            for name, unit in units_of(part.model).items():
                self.units |= {name: unit, part.prefix + name: unit}
            for name, columns in getattr(part.model, "sensor_columns", {}).items():
                self.sensor_columns[part.prefix + name] = columns

    @of_instances
    def __signature__(self) -> inspect.Signature:
        """What any part takes. Whether each has all that it needs shows when it is first run."""
        kind, names, takes_any = inspect.Parameter, dict[str, None](), False
        for part in self.parts:
            accepted = accepted_names(part.model)
            takes_any |= accepted is None
            names |= dict.fromkeys(p + name for name in accepted or () for p in ("", part.prefix))
        listed = [kind(name, kind.KEYWORD_ONLY, default=None) for name in names]
        return inspect.Signature(listed + [kind("_others", kind.VAR_KEYWORD)] * takes_any)

    def with_sensors(self, field: str, columns: Mapping[str, np.ndarray]) -> "Combined":
        def placed(part: Part) -> Model:
            own = field.removeprefix(part.prefix)
            if field.startswith(part.prefix) and own in getattr(part.model, "sensor_columns", {}):
                return part.model.with_sensors(own, columns)  # type: ignore[attr-defined]
            return part.model

        return Combined([(part.prefix[:-1], placed(part)) for part in self.parts])

    def __call__(self, /, **parameters: Any) -> Fields:
        fields: Fields = {}
        for part in self.parts:
            known = {**parameters, **fields}
            inputs = {own: known[name] for own, name in part.sources(parameters, fields).items()}
            if is_vectorised(part.model) and not self.vectorised:
                rows = {name: np.asarray(value, float)[None] for name, value in inputs.items()}
                own = {name: value[0] for name, value in as_fields(part.model(**rows)).items()}
            else:
                own = as_fields(part.model(**inputs))
            part.add_fields(fields, own, parameters)
        return fields


def combine(*models: Model, **named: Model) -> Combined:
    """One model with the fields of all. Each takes the parameters and earlier fields that it names.

    Names tell specimens or load cases apart: `combine(thin=a, thick=b)` has the fields
    `thin_current` and `thick_current`, and a parameter `thin_young` replaces `young` for `a` alone.
    """
    return Combined([*(("", model) for model in models), *named.items()])
