"""Calling a model at rows of inputs. Every engine ends up here, in whatever process."""

import inspect
import keyword
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from femphys.core.model import Model
from femphys.runs.dependencies.watch import Concerns, Watch
from femphys.runs.engines.arrays import call_on_arrays
from femphys.runs.outcomes import Layout, Outcome, as_fields, from_error, packed, unpacked
from femphys.runs.stop import raise_if_stopped

Save = Callable[[Sequence[int], list[Outcome]], None]  # told of rows as they finish

SLICE_SECONDS = 0.02  # quick runs travel in chunks of about this much work
_VECTORISED_ROWS = 32  # fixed, so that rounding does not depend on the number of workers


@dataclass(frozen=True)
class Call:
    """How to read a row: the inputs that it holds, and the parameters that all rows share."""

    inputs: Layout
    fixed: dict[str, Any]
    vectorised: bool
    concerns: Concerns

    def run(self, model: Model, rows: np.ndarray) -> list[Outcome]:
        """The outcomes of the first rows: at least one, and no more once the time slice is over."""
        run = self._run_at_once if self.vectorised else self._run_in_turn
        with Watch(self.concerns) as watch:
            outcomes = run(model, unpacked(self.inputs, rows.copy()), len(rows))
        raise_if_stopped()  # a run that caught the interrupt has no outcome to trust
        return [outcomes[0]._replace(used=watch.used()), *outcomes[1:]]

    def _run_in_turn(self, model: Model, inputs: dict[str, np.ndarray], n: int) -> list[Outcome]:
        columns = [value.tolist() if value.ndim == 1 else value for value in inputs.values()]
        outcomes, end = [], time.monotonic() + 2 * SLICE_SECONDS
        for _, *values in zip(range(n), *columns, strict=True):
            try:
                output = model(**dict(zip(inputs, values, strict=True)), **self.fixed)
            except (Exception, SystemExit) as error:
                outcomes.append(from_error(error))
            else:
                outcomes.append(packed(as_fields(output)))
            if time.monotonic() > end:
                break
        return outcomes

    def _run_at_once(self, model: Model, inputs: dict[str, np.ndarray], n: int) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for piece in call_on_arrays(model, inputs, self.fixed, n):
            if isinstance(piece, Outcome):
                outcomes.append(piece)
            else:
                count = len(next(iter(piece.values())))
                outcomes += [packed({k: v[i] for k, v in piece.items()}) for i in range(count)]
        return outcomes


def has_own_folder(model: Model) -> bool:
    """Whether each run is given a folder and its input files, as an external program's is."""
    return bool(getattr(model, "has_own_folder", False))


def signature_of(names: Sequence[str]) -> inspect.Signature:
    """That of a model which needs these names. With none, or one like `lambda`, it takes any."""
    kind = inspect.Parameter
    plain = [name for name in names if name.isidentifier() and not keyword.iskeyword(name)]
    others = [] if names and len(plain) == len(names) else [kind("_others", kind.VAR_KEYWORD)]
    return inspect.Signature([kind(name, kind.KEYWORD_ONLY) for name in plain] + others)


class Pace:
    """How long runs take, and from that how many rows to hand out at a time."""

    def __init__(self) -> None:
        self.seconds = math.inf  # a run
        self._most = 1

    def note(self, runs: int, seconds: float) -> None:
        self.seconds = max(seconds / runs, 1e-7)
        self._most = min(max(self._most, 4 * runs), 4096)

    def chunk(self, call: Call, waiting: int, workers: int = 1) -> int:
        if call.vectorised:
            return _VECTORISED_ROWS
        share = -(-waiting // workers)
        return max(1, min(int(SLICE_SECONDS / self.seconds), self._most, share))


class Engine(Protocol):
    """Where runs happen."""

    def run(self, call: Call, rows: np.ndarray, save: Save) -> list[Outcome]: ...

    def close(self) -> None: ...


class InProcess:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._pace = Pace()

    def run(self, call: Call, rows: np.ndarray, save: Save) -> list[Outcome]:
        outcomes: list[Outcome] = []
        while (done := len(outcomes)) < len(rows):
            size, start = self._pace.chunk(call, len(rows) - done), time.monotonic()
            more = call.run(self._model, rows[done : done + size])
            self._pace.note(len(more), time.monotonic() - start)
            save(range(done, done + len(more)), more)
            outcomes += more
        return outcomes

    def close(self) -> None:
        pass
