"""A digest of all that a model can reach: its code as loaded, and the values that this reads."""

import contextlib
import ctypes
import dataclasses
import dis
import functools
import hashlib
import io
import itertools
import os
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from femphys.core.errors import InputError
from femphys.runs.dependencies.sources import Script, Sources, as_paths, is_local, is_neutral

_PLAIN = (type(None), bool, int, float, complex, bytes, type(...), range)
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__"),
}
_ONLY_ASKS = ("rank", "size", "Get_rank", "Get_size")


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:32]


def _is_own(namespace: Mapping[str, Any]) -> bool:
    return namespace.get("__name__") == "__main__" or is_local(namespace.get("__file__"))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


class Fingerprint:
    """Call it on a model. It then also knows the modules and files that it met on the way."""

    def __init__(self) -> None:
        self.sources = Sources()
        self.declared: list[Path] = []  # the files of `depends_on`
        self.opaque: list[str] = []  # types whose state cannot be read
        self.script_modules: set[str] = set()  # by their names in the main script
        self.uses_all_ranks = False  # whether it holds or names a communicator of several
        self._known: dict[int, tuple[Any, str]] = {}

    @classmethod
    def of(cls, model: Any) -> "Fingerprint":
        """As far as the model can be followed."""
        with contextlib.suppress(InputError, RecursionError):
            (self := cls())(model)
        return self

    def __call__(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if isinstance(value, str | Path):
            self.sources.strings.add(str(value))
            return repr(str(value))
        if id(value) not in self._known:
            self._known[id(value)] = (value, f"cycle {len(self._known)}")
            self._known[id(value)] = (value, _hash(self._parts(value)))
        return self._known[id(value)][1]

    def _each(self, *values: Any) -> list[str]:
        return list(map(repr if {*map(type, values)} <= {int, float} else self, values))

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return kind.__name__, self._each(*value)
        if kind in (set, frozenset):
            return "set", sorted(self._each(*value))
        if kind in (dict, types.MappingProxyType):
            return "dict", [self._each(*item) for item in value.items()]
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return value.dtype.descr, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, types.ModuleType):
            self.sources.add(value.__name__, vars(value).get("__file__"))
            return value.__name__
        if isinstance(value, types.CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_argcount
            return value.co_code, value.co_exceptiontable, names, self(value.co_consts)
        if kind is Script:
            return self.sources.add_script(value)
        if isinstance(value, type):
            return self._class(value)
        own = self._function(value) if kind is types.FunctionType else self._object(value)
        return own, self._declarations(value) if callable(value) else None

    def _declarations(self, model: Any) -> Any:
        """Files count by their content alone, so that a study can move."""
        if _is_library(type(model)) and not isinstance(
            model, types.FunctionType | functools.partial
        ):
            return None
        paths = getattr(model, "depends_on", ())
        self.declared += [Path(path).absolute() for path in as_paths(paths)]
        return self(getattr(model, "version", None))

    def _function(self, function: types.FunctionType) -> Any:
        space, cells = function.__globals__, []
        self.sources.add(space.get("__name__", ""), space.get("__file__"))
        for cell in function.__closure__ or ():
            try:
                cells.append(self(cell.cell_contents))
            except ValueError:  # not bound yet
                cells.append("")
        if not _is_own(space) and "__file__" in space:
            return space["__name__"], function.__qualname__, cells
        attributes = {k: v for k, v in vars(function).items() if k not in ("depends_on", "units")}
        defaults = self._each(function.__defaults__, function.__kwdefaults__, attributes)
        return self(function.__code__), cells, defaults, self._globals(function)

    def _globals(self, function: types.FunctionType) -> Any:
        space, codes = function.__globals__, list(_nested(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        names = sorted({name for code in codes for name in code.co_names})
        for module in {step.argval for step in steps if step.opname == "IMPORT_NAME"} - {""}:
            for name in names:
                self.sources.add_with_parents(f"{module}.{name}")
        loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        self.uses_all_ranks |= any(
            step.argval == "COMM_WORLD" and after.argval not in _ONLY_ASKS
            for step, after in itertools.pairwise(steps)
        )
        if loaded & {"globals", "eval", "exec"}:
            self.opaque.append("code that looks names up as it runs")
        read = {name: space[name] for name in sorted(loaded - {"__file__"}) if name in space}
        if space.get("__name__") == "__main__":
            modules = {k: v for k, v in read.items() if isinstance(v, types.ModuleType)}
            self.script_modules |= {k for k, v in modules.items() if not is_neutral(v.__name__)}
        return [(name, self(value), self._members(value, names)) for name, value in read.items()]

    def _members(self, module: Any, names: list[str], depth: int = 4) -> Any:
        """What a function may read from a module of the user's, which others may have set."""
        if not (isinstance(module, types.ModuleType) and depth):
            return None
        space = vars(module)
        if space.get("__file__") and not _is_own(space):
            if module is sys.modules["femphys"] and {"models", "fem", "physics"} & {*names}:
                self.sources.add("femphys.models")
            return None
        if is_neutral(module.__name__) and not _is_own(space):
            return None
        found = [space[name] for name in names if name in space and name != "__file__"]
        return [(self(value), self._members(value, names, depth - 1)) for value in found]

    def _class(self, kind: type) -> Any:
        space = getattr(sys.modules.get(kind.__module__), "__dict__", None)
        self.sources.add(kind.__module__, space and space.get("__file__"))
        if space is not None and not _is_own(space):
            return kind.__module__, kind.__qualname__
        members = {k: v for k, v in vars(kind).items() if k not in _BOOKKEEPING}
        return kind.__qualname__, self._each(kind.__bases__, members)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if kind.__module__.startswith(("mpi4py", "dolfinx", "petsc4py")):
            with contextlib.suppress(Exception):  # most of their objects have no communicator
                self.uses_all_ranks |= getattr(value, "comm", value).Get_size() > 1
        if hasattr(kind, "store_identity"):
            return self._each(kind, value.store_identity())
        if dataclasses.is_dataclass(kind) and kind.__module__.startswith("femphys."):
            settings = [field.name for field in dataclasses.fields(kind) if field.init]
            return self(kind), [(name, self(getattr(value, name))) for name in settings]
        if isinstance(value, types.MethodType):
            return self._each(value.__func__, value.__self__)
        if isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            return self._each(*(getattr(value, a, None) for a in ("fget", "func", "__func__")))
        if kind.__module__ == "femphys.core.model" or (
            _is_library(kind) and "__wrapped__" in getattr(value, "__dict__", ())
        ):
            return self(value.__wrapped__)  # a cache or a compiler in front of a function
        if isinstance(value, ctypes.CDLL | io.IOBase):
            return self(getattr(value, "_name", None) or getattr(value, "name", None))
        if value is os.environ or value is np.random.mtrand._rand or kind.__module__ == "_thread":
            return kind.__name__  # these differ between processes, and say nothing of the model
        return self(kind), self._state(value)

    def _state(self, value: Any) -> Any:
        try:
            recipe = value.__reduce_ex__(4)
            if isinstance(recipe, str):  # a name in a module
                self.sources.add(getattr(value, "__module__", None) or "builtins")
                return recipe
            return [self(list(part) if isinstance(part, Iterator) else part) for part in recipe]
        except Exception:
            self.opaque.append(type(value).__qualname__)
            return self(getattr(value, "__dict__", None))


def _is_library(kind: type) -> bool:
    space = getattr(sys.modules.get(kind.__module__), "__dict__", None)
    return not (space is None or _is_own(space) or kind.__module__.startswith("femphys."))
