"""What a run gives: fields packed into bytes, or the reason why there are none."""

import functools
import math
import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from femphys.core.errors import FemphysError, InputError, RunFailed

Fields = dict[str, np.ndarray]
Layout = tuple[tuple[str, tuple[int, ...]], ...]  # the names and shapes of the values in a row

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


@dataclass(frozen=True)
class RunCounts:
    """Runs made and runs found again. Failed ones are among these, and counted once more."""

    new: int = 0
    reused: int = 0
    failed: int = 0


@dataclass(frozen=True)
class Failure:
    parameters: dict[str, float]
    reason: str


class Mishap(RunFailed):
    """A failure that need not happen again, such as a time-out. It is never stored."""


class Used(NamedTuple):
    read: tuple[str, ...] = ()  # these may be kept in memory, so later runs depend on them too
    opened: tuple[str, ...] = ()  # by any process, during the run
    scratch: tuple[str, ...] = ()


class Outcome(NamedTuple):
    layout: Layout = ()
    values: bytes = b""  # float64, field after field
    reason: str = ""  # why there are no values
    lasting: bool = True  # whether another run would give the same
    used: Used = Used()  # the files of this run, and of those made with it


def mishap(reason: str) -> Outcome:
    return Outcome(reason=reason, lasting=False)


def is_sound(outcome: Outcome) -> bool:
    return bool(outcome.layout) and bool(np.isfinite(np.frombuffer(outcome.values)).all())


def as_fields(output: Any) -> Fields:
    """What a model returned, as arrays of real numbers."""
    if not isinstance(output, dict | Mapping) or not output:
        found = repr(output) if output is None or isinstance(output, Mapping) else _kind(output)
        raise InputError(
            f'A model returns a dict of named fields, such as {{"current": values}}, not {found}. '
            "Where it has no answer, it returns NaN in them or raises RunFailed."
        )
    return {name: _as_array(name, value) for name, value in output.items()}


def _as_array(name: Any, value: Any) -> np.ndarray:
    if not isinstance(name, str):
        raise InputError(f"The name of a field must be a string, not {name!r}.")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "fiubO" and value is not None:
            if isinstance(value, np.ma.MaskedArray):
                return np.ma.filled(value.astype(float), np.nan)
            return array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"The field {name!r} is not an array of numbers: {error}") from None
    if array.dtype.kind == "c":
        raise InputError(f"The field {name!r} is complex. Return its two parts as two fields.")
    raise InputError(f"The field {name!r} must hold numbers, not {value!r:.60}.")


def _kind(value: Any) -> str:
    return f"a value of type {type(value).__name__}"


@functools.lru_cache(maxsize=256)
def _shared(layout: Layout) -> Layout:
    return layout  # one object for all runs, so that it costs neither memory nor comparisons


def packed(fields: Fields) -> Outcome:
    layout = _shared(tuple([(name, value.shape) for name, value in fields.items()]))
    return Outcome(layout, b"".join([value.tobytes() for value in fields.values()]))


def width(layout: Layout) -> int:
    return sum(math.prod(shape) for _, shape in layout)


def unpacked(layout: Layout, rows: np.ndarray) -> Fields:
    """Views of the columns of `rows` by name, each of shape (n, ...)."""
    fields, start = {}, 0
    for name, shape in layout:
        stop = start + math.prod(shape)
        fields[name] = rows[:, start:stop].reshape(len(rows), *shape)
        start = stop
    return fields


def describe_layout(layout: Iterable[tuple[str, tuple[int, ...]]]) -> str:
    return ", ".join(f"{name!r} of shape {shape}" for name, shape in layout)


def describe_point(parameters: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in parameters.items())


def from_error(error: BaseException) -> Outcome:
    """The outcome of a run that raised. Errors that no other parameters would mend go on."""
    if isinstance(error, FemphysError) and not isinstance(error, RunFailed):
        raise error
    cause: BaseException | None = error
    for _ in range(20):  # a solver may have turned an interrupt into an error of its own
        if isinstance(cause, KeyboardInterrupt):
            raise cause
        cause = cause and (cause.__cause__ or cause.__context__)
    if isinstance(error, RunFailed):
        return Outcome(reason=str(error) or "RunFailed", lasting=not isinstance(error, Mishap))
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith((*_LIBRARIES, "<frozen"))]
    frame = (own or frames)[-1]
    line = f": {frame.line}" if frame.line else ""
    reason = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno}{line})"
    return Outcome(reason=reason, lasting=isinstance(error, ArithmeticError))
