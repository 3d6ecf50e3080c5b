"""Laws that a surrogate should obey, at check points that need no measurement."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.surrogates.box import Box
from femphys.surrogates.columns import TableLike, matrix

_POINTS_PER_INPUT, _MOST_POINTS = 256, 4096
_NEWTON_STEPS = 10


@dataclass(frozen=True)
class Constraint:
    """F ≤ 0, which costs mean max(0, F); or with `equal`, F = 0, which costs mean |F|.

    `at` is a table of check points, by default spread over the inputs' range, or a list of tables
    of one length. `function` takes the output at each table, and then any inputs by name (those of
    the first table). It returns F, elementwise. `weight` multiplies its cost in a penalty.
    """

    function: Callable[..., np.ndarray]
    at: TableLike = None
    equal: bool = False
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not callable(self.function) or not 0 <= self.weight < np.inf:
            raise InputError("A constraint needs a function, and a weight of 0 or more.")

    @property
    def range(self) -> tuple[float, float]:
        """The bounds on the output that hold everywhere, and not only at the check points."""
        return -np.inf, np.inf

    @property
    def label(self) -> str:
        return getattr(self.function, "__name__", "function").strip("_<>")

    def sides(self) -> list[Callable[..., np.ndarray]]:
        """Functions that must all be at most 0, and that are linear if the law is."""
        opposite = [lambda *outputs, **inputs: -self.function(*outputs, **inputs)]
        return [self.function, *opposite * self.equal]

    def points(self, box: Box) -> np.ndarray:
        """The check points, of shape (tables, checks, inputs)."""
        if self.at is None:
            count = min(_POINTS_PER_INPUT * len(box.names), _MOST_POINTS)
            return box.spread(count, overhang=0.08)[None]  # surrogates stray most at the faces
        tables = self.at if isinstance(self.at, list | tuple) else [self.at]
        points = [matrix(table, box.names, "check points", box.units) for table in tables]
        if len(set(map(len, points))) != 1:
            raise InputError("A constraint's tables of check points must be of one length.")
        return np.array(points)


def bounded(
    lower: float = -np.inf, upper: float = np.inf, *, at: TableLike = None, weight: float = 1.0
) -> Constraint:
    """lower ≤ output ≤ upper."""
    if not lower < upper or (np.isinf(lower) and np.isinf(upper)):
        raise InputError(f"Give a lower bound, an upper one above it, or both: {lower}, {upper}.")
    return _Bounds(lambda y: np.maximum(lower - y, y - upper), at, False, weight, lower, upper)


def increasing(name: str, *, at: TableLike = None, weight: float = 1.0) -> Constraint:
    """The output does not fall as the input `name` rises."""
    return _Step(lambda before, after: before - after, at, weight=weight, along=name)


def decreasing(name: str, *, at: TableLike = None, weight: float = 1.0) -> Constraint:
    """The output does not rise as the input `name` rises."""
    return _Step(lambda before, after: after - before, at, weight=weight, along=name)


@dataclass(frozen=True)
class _Bounds(Constraint):
    lower: float = -np.inf
    upper: float = np.inf

    @property
    def label(self) -> str:
        return f"{self.lower:g} to {self.upper:g}"

    @property
    def range(self) -> tuple[float, float]:
        return (self.lower, self.upper) if self.at is None else super().range

    def sides(self) -> list[Callable[..., np.ndarray]]:
        sides = {self.lower: lambda y: self.lower - y, self.upper: lambda y: y - self.upper}
        return [side for bound, side in sides.items() if np.isfinite(bound)]


@dataclass(frozen=True)
class _Step(Constraint):
    """Compares the ends of a step around each check point: in turn 10% and 2% of an input."""

    along: str = ""

    @property
    def label(self) -> str:
        return f"monotone in {self.along}"

    def points(self, box: Box) -> np.ndarray:
        if self.along not in box.names:
            raise unknown_name("input", self.along, box.names)
        axis = box.names.index(self.along)
        ends = np.repeat(super().points(box)[:1], 2, axis=0)
        share = np.resize([0.1, 0.02], ends.shape[1])
        start = ends[0, :, axis] - share * (ends[0, :, axis] - box.lower[axis])  # stays in the box
        ends[:, :, axis] = start, start + share * box.width[axis]
        return ends


@dataclass(frozen=True)
class Checks:
    """A constraint at its points. Outputs there have shape (tables, ..., checks)."""

    constraint: Constraint
    points: np.ndarray  # scaled
    inputs: dict[str, np.ndarray]  # those that the function takes
    baseline: np.ndarray  # is added to the outputs: what other parts of the surrogate give
    spread: float  # of the measured outputs
    slope: float = 1.0  # the typical change of F for a unit change of an output

    def __len__(self) -> int:
        return self.points.shape[1]

    @property
    def all_points(self) -> np.ndarray:
        return self.points.reshape(-1, self.points.shape[-1])

    def take(self, rows: np.ndarray) -> "Checks":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        points, baseline = self.points[:, rows], self.baseline[:, rows]
        return Checks(self.constraint, points, inputs, baseline, self.spread, self.slope)

    def at_most(self, count: int) -> "Checks":
        return self.take(np.random.default_rng(0).permutation(len(self))[:count])

    def on_top_of(self, function: Callable[[np.ndarray], np.ndarray]) -> "Checks":
        return replace(self, baseline=np.array([function(points) for points in self.points]))

    def weight(self, given: float | None) -> float:
        """λ: as given, or else such that a violation costs as much as a misfit of the same size."""
        return self.constraint.weight * (1 / self.slope if given is None else given)

    def residual(
        self, outputs: np.ndarray, side: Callable[..., np.ndarray] | None = None
    ) -> np.ndarray:
        sums = map(np.add, outputs, self.baseline)
        return np.asarray((side or self.constraint.function)(*sums, **self.inputs), dtype=float)

    @property
    def unit(self) -> float:
        """The change of F that goes with a change of an output by the outputs' spread."""
        return self.slope * self.spread

    def tangents(self, outputs: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each of the constraint's sides as Σ slopes · outputs ≤ limits, measured in `unit`.

        A tangent touches where the side is 0, if Newton's method gets there from `outputs`.
        """
        for side in self.constraint.sides():
            function, roots = functools.partial(self.residual, side=side), outputs
            with np.errstate(all="ignore"):
                for _ in range(_NEWTON_STEPS):
                    slopes = self._differences(function, roots)
                    steps = slopes * function(roots) / np.sum(slopes**2, axis=0)
                    roots = roots - np.clip(steps, -self.spread, self.spread)
                at = np.where(np.abs(function(roots)) < 1e-6 * self.unit, roots, outputs)
            slopes = self._differences(function, at) / self.unit
            yield slopes, np.sum(slopes * at, axis=0) - function(at) / self.unit

    def violation(self, outputs: np.ndarray) -> np.ndarray:
        residual = self.residual(outputs)
        return np.abs(residual) if self.constraint.equal else np.maximum(residual, 0.0)

    def violation_of(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return self.violation(np.array([function(points) for points in self.points]))

    def gradient(self, outputs: np.ndarray) -> np.ndarray:
        """The derivative of each check's violation by each of its outputs."""
        return self._differences(self.violation, outputs)

    def _differences(
        self, function: Callable[[np.ndarray], np.ndarray], outputs: np.ndarray
    ) -> np.ndarray:
        tables, step = len(outputs), 1e-5 * self.spread
        shifts = np.multiply.outer(np.eye(tables), (step, -step))
        ends = function(outputs[:, None, None] + shifts[(..., *[None] * (outputs.ndim - 1))])
        return (ends[:, 0] - ends[:, 1]) / (2 * step)


def checks_of(constraints: Sequence[Constraint], box: Box, y: np.ndarray) -> list[Checks]:
    """Place each constraint, and try it on outputs like the measured ones, `y`."""
    if not isinstance(constraints, list | tuple) or not all(
        isinstance(constraint, Constraint) for constraint in constraints
    ):
        raise InputError("`constraints` is a list such as [bounded(0, 1), Constraint(function)].")
    return [_placed(constraint, box, y) for constraint in constraints]


def _placed(constraint: Constraint, box: Box, y: np.ndarray) -> Checks:
    points = constraint.points(box)
    later = list(inspect.signature(constraint.function).parameters)[len(points) :]
    inputs = {name: points[0, :, at] for at, name in enumerate(box.names) if name in later}
    checks = Checks(constraint, box.scaled(points), inputs, np.zeros(points.shape[:2]), spread(y))
    outputs = np.random.default_rng(0).choice(y, points.shape[:2])
    some = np.arange(len(checks))[::-2]
    try:
        whole = checks.residual(outputs)
        part = checks.take(some).residual(outputs[:, some])
        slopes = np.abs(checks._differences(checks.residual, outputs))
        elementwise = whole.shape == (len(checks),) and np.allclose(whole[some], part, atol=0)
        cause = "" if elementwise else "its value at one check point depends on others, or is NaN"
    except (TypeError, ValueError, IndexError) as error:
        cause = f"it raised {type(error).__name__}: {error}"
    if cause:
        raise InputError(
            f"A constraint's function must take {len(points)} array(s) of outputs, then any of "
            f"{', '.join(box.names)} by name, and work elementwise. But {cause}."
        )
    return replace(checks, slope=float(slopes.mean()) or 1.0)


def spread(y: np.ndarray) -> float:
    """The unit in which outputs are fitted."""
    return float(np.std(y) if np.ptp(y) else abs(y[0])) or 1.0
