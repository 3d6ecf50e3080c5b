"""What a model is: a callable with named parameters in and named fields out.

A model may say more about itself through attributes, all of them optional:

- `vectorised`: it takes arrays of shape (n,) and returns fields of shape (n, ...).
- `expensive`: a run is a real solve, so analyses allow it far fewer by default.
- `units`: the unit of each parameter and field, by name, for figures and reports.
- `on(comm)`: the same model, solved by all ranks of an MPI communicator together.
- `sensor_columns` and `with_sensors(field, columns)`: for each field, the columns of a data table
  that place its sensors, such as ("x", "y"); and the same model with the sensors placed there.
- `depends_on`: files whose content decides its output, beside its source code.

A model with no answer at some parameters raises `RunFailed`, or returns NaN there.
"""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from femphys.core.errors import InputError, unknown_name

Model = Callable[..., Mapping[str, Any]]


class _Vectorised:
    vectorised = True

    def __init__(self, model: Model) -> None:
        functools.update_wrapper(self, model)
        self.__wrapped__ = model

    def __call__(self, /, *arguments: Any, **parameters: Any) -> Mapping[str, Any]:
        return self.__wrapped__(*arguments, **parameters)


class of_instances:
    """A property that is None on the class, so a `__signature__` does not hide the class's."""

    def __init__(self, method: Callable[[Any], Any]) -> None:
        self._method = method

    def __get__(self, instance: Any, owner: type) -> Any:
        return None if instance is None else self._method(instance)


def vectorised(model: Model) -> Model:
    """Mark a model that takes arrays of shape (n,) and returns fields of shape (n, ...).

    The model itself is left unmarked, so `vectorised(f)` does not change how `f` is run.
    """
    return _Vectorised(model)


def is_vectorised(model: Model) -> bool:
    return bool(_attribute(model, "vectorised", False))


def is_expensive(model: Model) -> bool:
    return bool(_attribute(model, "expensive", False))


def units_of(model: Model) -> dict[str, str]:
    return dict(_attribute(model, "units", {}))


def check_units(model: Model, known: Collection[str]) -> None:
    """Refuse a unit under a misspelt name, since the field's data would not be converted to it."""
    units, names = units_of(model), [*known, *(accepted_names(model) or ())]
    columns = [name for names in getattr(model, "sensor_columns", {}).values() for name in names]
    without = {name.lower(): name for name in names if name not in units}
    for stray in (key for key in units if key not in {*names, *columns, "time"}):
        for near in difflib.get_close_matches(stray.lower(), without, n=1, cutoff=0.8):
            raise InputError(
                f"The model has a unit for {stray!r}, which it neither takes nor returns, and none "
                f"for {without[near]!r}. Mend that name in `units`, or give both a unit."
            )


def _attribute(model: Model, name: str, default: Any) -> Any:
    while not hasattr(model, name) and isinstance(model, functools.partial):
        model = model.func
    return getattr(model, name, default)


def accepted_names(model: Model) -> list[str] | None:
    """The names that the model takes, or None if it takes any."""
    parameters = _parameters(model)
    if parameters is None or any(p.kind is p.VAR_KEYWORD for p in parameters):
        return None
    return [p.name for p in parameters]


def check_parameters(model: Model, names: Collection[str]) -> None:
    """Refuse names that the model does not take, and the lack of one that it needs."""
    if not callable(model):
        raise InputError(f"A model must be callable, and {model!r} is not.")
    accepted = accepted_names(model)
    for name in names:
        if accepted is not None and name not in accepted:
            raise unknown_name("model parameter", name, accepted)
    for parameter in _parameters(model) or ():
        needed = parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        if needed and parameter.name not in names:
            raise InputError(
                f"The model needs the parameter {parameter.name!r}: "
                "give it a distribution or a fixed value."
            )


def _parameters(model: Model) -> list[inspect.Parameter] | None:
    try:
        parameters = inspect.signature(model).parameters.values()
    except (TypeError, ValueError):  # compiled callables may have no signature
        return None
    return [p for p in parameters if p.kind is not p.VAR_POSITIONAL]
