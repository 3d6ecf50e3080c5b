"""A model packed for another process, which need not be able to import the user's modules."""

import ctypes
import io
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from femphys.core.errors import InputError
from femphys.core.model import Model
from femphys.runs.dependencies.fingerprint import Fingerprint
from femphys.runs.dependencies.sources import is_local


@dataclass(frozen=True)
class Parcel:
    """The model twice over: naming the user's modules, and with copies of them.

    Importing comes first, since a module may set up a library as it loads. The copy serves where
    that fails or gives another model, because a file was edited or a script changed a module.
    """

    named: bytes | None
    copied: bytes | None
    fingerprint: str | None
    path: tuple[str, ...]

    @classmethod
    def of(cls, model: Model) -> "Parcel":
        pickles: list[bytes | None] = []
        for modules in (_local_modules(), []):
            try:
                pickles.append(_dumps(model, modules))
            except Exception as error:
                pickles.append(None)
                problem = error
        copied, named = pickles
        if not (named or copied):
            raise InputError(
                f"The model cannot be sent to another process: {problem}. Open files, locks and "
                "connections must be made inside the model's call, or in a module that it imports."
            )
        path = tuple(str(Path(entry).absolute()) for entry in sys.path)
        if named == copied:
            return cls(None, copied, None, path)
        return cls(named, copied, _fingerprint(model), path)

    def open(self, same_python: bool) -> Model:
        # Elsewhere, this interpreter's libraries must not come before that one's own.
        missing = [entry for entry in self.path if entry not in sys.path]
        sys.path[:] = self.path if same_python else sys.path + missing
        model = None
        for data in filter(None, (self.named, self.copied)):
            try:
                model = pickle.loads(data)
            except (Exception, SystemExit) as error:
                problem = error
                continue
            if data is self.named and _fingerprint(model) == self.fingerprint:
                break
        if model is None:
            raise InputError(f"A worker cannot load the model: {problem!r}")
        return model


def _fingerprint(model: Model) -> str | None:
    try:
        return Fingerprint()(model)
    except (InputError, RecursionError):
        return None


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, ctypes.CDLL):
            return super().reducer_override(value)
        # A library's handle is a plain number, and would crash another process.
        if any(isinstance(member, value._FuncPtr) for member in vars(value).values()):
            raise pickle.PicklingError("it holds functions of a ctypes library")
        return type(value), (value._name,)


def _local_modules() -> list[ModuleType]:
    copied = cloudpickle.list_registry_pickle_by_value()
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and vars(module).get("__name__") == name
        and name not in copied
        and str(vars(module).get("__file__")).endswith(".py")
        and is_local(vars(module)["__file__"])
    ]


def _dumps(model: Model, copied: list[ModuleType]) -> bytes:
    for module in copied:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(buffer := io.BytesIO()).dump(model)
        return buffer.getvalue()
    finally:
        for module in copied:
            cloudpickle.unregister_pickle_by_value(module)
