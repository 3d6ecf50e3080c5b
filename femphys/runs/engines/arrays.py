"""Vectorised models: many rows a call, and a search for the rows to blame when one raises."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from femphys.core.errors import InputError, RunFailed
from femphys.core.model import Model
from femphys.runs.outcomes import Fields, Outcome, as_fields, describe_layout, from_error

_CHUNK_VALUES = 2**17  # of output a call, which keeps the model's temporaries in the cache
_FEWEST_ROWS = 256
_HOPELESS = 64  # single rows that raise, spread over a batch, before a model is given up


def call_on_arrays(
    model: Model, inputs: Fields, fixed: dict[str, Any], n: int
) -> list[Fields | Outcome]:
    """The fields of consecutive stretches of rows, with an `Outcome` for each row that raised."""
    whole = _attempt(model, inputs, fixed, slice(0, n))
    if n == 1 or not isinstance(whole, Outcome):
        return [whole]
    pieces = list(_halves(model, inputs, fixed, 0, n))
    if whole.lasting is False and not any(isinstance(piece, Outcome) for piece in pieces):
        raise InputError(
            f"The model is marked as vectorised, but it raises on {n} rows together and on none "
            f"of them alone: {whole.reason}"
        )
    return pieces


def _halves(
    model: Model, inputs: Fields, fixed: dict[str, Any], start: int, stop: int
) -> Iterator[Fields | Outcome]:
    middle = (start + stop) // 2
    for low, high in ((start, middle), (middle, stop)):
        piece = _attempt(model, inputs, fixed, slice(low, high))
        if isinstance(piece, Outcome) and high - low > 1:
            yield from _halves(model, inputs, fixed, low, high)
        else:
            yield piece


def _attempt(model: Model, inputs: Fields, fixed: dict[str, Any], rows: slice) -> Fields | Outcome:
    n = rows.stop - rows.start
    arguments = {name: value[rows].copy() for name, value in inputs.items()}
    for name, value in fixed.items():
        arguments[name] = np.full(n, value, dtype=float)
    try:
        with np.errstate(all="ignore"):
            output = model(**arguments)
    except (Exception, SystemExit) as error:
        return from_error(error)
    fields = as_fields(output)
    for name, value in fields.items():
        if value.shape[:1] != (n,):
            raise InputError(
                f"A vectorised model returns a row for each point. Given {n:,} points, this one "
                f"returned the field {name!r} with shape {value.shape}, not ({n}, ...)."
            )
        fields[name] = value.copy()  # the model may use its array again
    return fields


class ArraySolver:
    """A cheap vectorised model. Computing its output is quicker than keeping or sending it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._shapes: dict[tuple, dict[str, tuple[int, ...]]] = {}  # by the fixed parameters
        self._rows = 4 * _FEWEST_ROWS

    def __call__(
        self, inputs: Fields, fixed: dict[str, Any], n: int
    ) -> tuple[Fields, dict[int, str]]:
        """The fields, and the reason for each row that raised. No fields if all ever have."""
        shapes = self._shapes.setdefault(tuple(fixed.items()), {})
        fields: Fields = {}
        reasons: dict[int, str] = {}
        at = 0
        while at < n:
            size = min(self._rows, n - at)
            chunk = inputs if size == n else {k: v[at : at + size] for k, v in inputs.items()}
            for piece in call_on_arrays(self.model, chunk, fixed, size):
                if isinstance(piece, Outcome):
                    reasons[at] = piece.reason
                    at += 1
                    continue
                count = self._check(piece, shapes)
                if count == n:
                    return piece, reasons
                fields = fields or {name: np.empty((n, *shape)) for name, shape in shapes.items()}
                for name, value in piece.items():
                    fields[name][at : at + count] = value
                at += count
            if not shapes and at < n:
                self._give_up_if_hopeless(inputs, fixed, n, reasons[0])
        fields = fields or {name: np.empty((n, *shape)) for name, shape in shapes.items()}
        for value in fields.values():
            value[list(reasons)] = np.nan
        return fields, reasons

    def _check(self, piece: Fields, shapes: dict[str, tuple[int, ...]]) -> int:
        found = {name: value.shape[1:] for name, value in piece.items()}
        if not shapes:
            shapes.update(found)
            values = sum(value[0].size for value in piece.values())
            self._rows = max(_CHUNK_VALUES // max(values, 4), _FEWEST_ROWS)
        elif found != shapes:
            raise InputError(
                f"The model's fields must keep their names and shapes. A point gave "
                f"{describe_layout(shapes.items())}, and later {describe_layout(found.items())}."
            )
        return len(next(iter(piece.values())))

    def _give_up_if_hopeless(self, inputs: Fields, fixed: dict[str, Any], n: int, why: str) -> None:
        for row in range(0, n, n // _HOPELESS):
            if not isinstance(_attempt(self.model, inputs, fixed, slice(row, row + 1)), Outcome):
                return
        raise RunFailed(f"Every run that was tried failed. The first: {why}")

    def close(self) -> None:
        pass
