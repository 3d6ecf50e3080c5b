"""Fitting a surrogate to measurements, with or without constraints and simulator runs."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from femphys.core.errors import InputError, Untrustworthy, unknown_name
from femphys.core.model import Model
from femphys.core.prior import Prior, PriorLike
from femphys.runs import RunOptions, Runs
from femphys.surrogates.box import Box
from femphys.surrogates.columns import TableLike, matrix, opened, units_in
from femphys.surrogates.constraints import Constraint, checks_of
from femphys.surrogates.network import Network
from femphys.surrogates.process import FittedProcess, GaussianProcess
from femphys.surrogates.projection import TOLERANCE, Projection
from femphys.surrogates.surrogate import Evidence, Surrogate, mean_of

Learner = GaussianProcess | Network
Inputs = Sequence[str] | PriorLike
FEWEST_ROWS = 3
MOST_INPUTS = 100
_NOTICEABLE = 0.1  # of the outputs' spread


@dataclass(frozen=True)
class Recipe:
    """A learner, and which of the physics it uses."""

    learner: Learner
    penalty: bool = False
    simulator: bool = False

    @property
    def name(self) -> str:
        return self.learner.label + " + penalty" * self.penalty + " + simulator" * self.simulator


class Experiments:
    """Measurements of `output` at `inputs`, and the physics that is known about them.

    data: a dict of columns, a data frame, or the path of a table.
    inputs: the names of columns, or a prior that also gives their distribution.
    constraints: laws that the output obeys.
    simulator: a table of runs with the same columns, or a model. A model is run at
        `simulator_runs` points over the inputs' range, and takes the prior's fixed numbers too.
    units: of the inputs and the output, to which tables are converted if their headers state
        others. By default they are those of the measurements.
    """

    def __init__(
        self,
        data: TableLike,
        output: str,
        inputs: Inputs,
        *,
        constraints: Sequence[Constraint] = (),
        simulator: Model | Runs | TableLike = None,
        simulator_runs: int = 256,
        units: Mapping[str, str] | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        prior = Prior.of(inputs) if isinstance(inputs, Mapping) else None
        names = prior.names if prior else _names(inputs)
        if output in names or len(names) > MOST_INPUTS:
            raise InputError(f"Give up to {MOST_INPUTS} inputs, without the output {output!r}.")
        self.output, self.data = output, opened(data, [*names, output])
        self.units = units_in(self.data, [*names, output]) | dict(units or {})
        measured = matrix(self.data, [*names, output], "measurements", self.units)
        self.x, self.y = measured[:, :-1], measured[:, -1]
        if len(self.y) < FEWEST_ROWS:
            raise InputError(f"A surrogate needs {FEWEST_ROWS} measurements, not {len(self.y)}.")
        if np.ptp(self.y) <= 1e-13 * np.abs(self.y).max():
            raise InputError(
                f"Every measured {output!r} is {self.y[0]:g}: there is nothing to fit."
            )
        self.prior = {key: prior[key] for key in prior if key not in prior.fixed} if prior else None
        self.notes: tuple[str, ...] = ()
        self.simulated: np.ndarray | None = None
        if simulator is not None and not callable(simulator):
            self.simulated = matrix(simulator, [*names, output], "simulator's runs", self.units)
        self.box = self._range(names, prior)
        self.checks = checks_of(constraints, self.box, self.y)
        if callable(simulator):
            self.simulated = self._simulate(simulator, prior, simulator_runs, options)
        self._pretrained: dict[tuple[Learner, int], Any] = {}

    def __len__(self) -> int:
        return len(self.y)

    def _range(self, names: tuple[str, ...], prior: Prior | None) -> Box:
        known = [self.x] if self.simulated is None else [self.x, self.simulated[:, :-1]]
        if prior and prior.is_independent:
            ends = prior.from_normal(np.outer([-3.0, 3.0], np.ones(len(names))))
            support = np.transpose([prior[name].support() for name in names])
            bounded = np.abs(support - ends) < 0.5 * (ends[1] - ends[0])
            known.append(np.where(bounded, support, ends))
            _check_overlap(names, self.x, known[-1])
        elif prior:
            known.append(prior.from_normal(prior.draw(1000, np.random.default_rng(0))))
        return Box(names, np.vstack(known).min(axis=0), np.vstack(known).max(axis=0), self.units)

    def _simulate(
        self, model: Model | Runs, prior: Prior | None, count: int, options: RunOptions
    ) -> np.ndarray:
        if not isinstance(count, int | np.integer) or count < FEWEST_ROWS:
            raise InputError(f"`simulator_runs` must be {FEWEST_ROWS} or more, not {count!r}.")
        x = self.box.spread(int(count))
        with Runs(model, prior or Prior(self.box.uniform()), count, **options) as runs:
            fields = runs(x)
        if self.output not in fields:
            raise unknown_name("field of the simulator", self.output, fields)
        if fields[self.output].size != count:
            raise InputError(f"The simulator's {self.output!r} must be one number a run.")
        simulated = np.column_stack([x, fields[self.output].ravel()])
        worked = np.isfinite(simulated[:, -1])
        if not worked.all():
            reason = f" The first: {runs.failures[0].reason}" if runs.failures else ""
            self.notes = (f"{np.sum(~worked)} of the simulator's {count} runs failed.{reason}",)
        if worked.sum() < FEWEST_ROWS:
            raise InputError(self.notes[0])
        return simulated[worked]

    def recipes(self, learners: Sequence[Learner] | None = None) -> list[Recipe]:
        """Each learner with each combination of the physics at hand: by default up to eight."""
        learners = (GaussianProcess(), Network()) if learners is None else learners
        if not learners or len({_checked(learner).label for learner in learners}) < len(learners):
            raise InputError("`learners` lists a GaussianProcess, a Network, or one of each.")
        penalties = [False, True][: 1 + bool(self.checks)]
        simulators = [False, True][: 1 + (self.simulated is not None)]
        choices = itertools.product(learners, simulators, penalties)
        return [Recipe(learner, penalty, simulator) for learner, simulator, penalty in choices]

    def fit(self, learner: Learner | None = None, *, seed: int = 0) -> Surrogate:
        """A surrogate that uses all the physics given. By default it is a Gaussian process.

        Its mean and its draws meet the constraints. If they cannot, it raises and says why.
        """
        recipe = self.recipes([learner or GaussianProcess()])[-1]
        self.refuse_contradiction()
        surrogate = self.fit_recipe(recipe, seed=seed)
        if fault := self.missed(surrogate):
            raise Untrustworthy(fault)
        return surrogate

    def fit_recipe(self, recipe: Recipe, rows: Any = slice(None), seed: int = 0) -> Surrogate:
        """The surrogate of one recipe, from some rows of the measurements."""
        learner, key = recipe.learner, (recipe.learner, seed)
        points, y = self.box.scaled(self.x[rows]), self.y[rows]
        runs = np.empty((0, points.shape[1] + 1))
        if recipe.simulator and self.simulated is not None:
            runs = np.c_[self.box.scaled(self.simulated[:, :-1]), self.simulated[:, -1]]
            if key not in self._pretrained:
                rng = np.random.default_rng([seed, 1])
                self._pretrained[key] = learner.pretrain(runs[:, :-1], runs[:, -1], rng)
        checks = self.checks if recipe.penalty else []
        pretrained = self._pretrained[key] if recipe.simulator else None
        parts = learner.fit(points, y, np.random.default_rng(seed), checks, pretrained)
        projection = None
        if checks:
            plain = self._plain if len(y) == len(self) else FittedProcess.sketch(points, y)
            projection = Projection.of(mean_of(parts), checks, plain)
        return Surrogate(
            recipe.name,
            self.output,
            self.box,
            parts,
            self.x[rows],
            self.prior,
            self.notes if recipe.simulator else (),
            projection,
            Evidence(np.c_[points, y], runs) if learner.is_overconfident(len(y)) else None,
        )

    @functools.cached_property
    def _plain(self) -> FittedProcess:
        return FittedProcess.sketch(self.box.scaled(self.x), self.y)

    def refuse_contradiction(self) -> None:
        """Raise if the constraints pull a plain fit further than its own errors explain."""
        if not self.checks:
            return
        plain, count = self._plain, len(self._plain.y)
        moved = Projection.of(plain.mean, self.checks, plain).mean(plain.mean)
        shift = np.sqrt(np.mean((moved(plain.points) - plain.mean(plain.points)) ** 2))
        # The fit may be off by itself, and few measurements cannot show that it is not.
        doubt = max(plain.left_out_error, plain.scale / np.sqrt(count))
        if shift > max(doubt * 4 / np.sqrt(count), doubt * 0.75, _NOTICEABLE * plain.scale):
            misses = [check.violation_of(plain.mean).mean() / check.unit for check in self.checks]
            raise InputError(
                f"The measurements contradict constraint {np.argmax(misses) + 1}. To meet it, a "
                f"fit must leave them by {shift:.2g} (RMS), and all of {self.output!r} varies by "
                f"{plain.scale:.2g}. Check its direction and its unit, or remove it."
            )

    def missed(self, surrogate: Surrogate) -> str:
        """Which constraint its mean misses at some check point, in words; or nothing."""
        for number, check in enumerate(self.checks, start=1):
            miss = check.violation_of(surrogate.scaled_mean).max()
            if not miss <= 10 * TOLERANCE * check.unit:
                return (
                    "No smooth function near the measurements was found that meets constraint "
                    f"{number}: the nearest misses it by {miss:.2g}. Do the constraints "
                    "contradict each other?"
                )
        return ""

    def violations(self, surrogate: Surrogate) -> list[float]:
        """Each constraint's cost on the surrogate's mean, in the constraint's own units."""
        return [float(check.violation_of(surrogate.scaled_mean).mean()) for check in self.checks]


def _names(inputs: Any) -> tuple[str, ...]:
    names = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    if not names or len(set(names)) < len(names) or not all(isinstance(n, str) for n in names):
        raise InputError(f"`inputs` must name each column once, or be a prior, not {inputs!r}.")
    return names


def _check_overlap(names: tuple[str, ...], x: np.ndarray, ends: np.ndarray) -> None:
    for name, column, (lower, upper) in zip(names, x.T, ends.T, strict=True):
        if column.max() < lower or column.min() > upper:
            raise InputError(
                f"{name!r} is measured from {column.min():g} to {column.max():g}, but its prior "
                f"lies from {lower:g} to {upper:g}. Are they in the same unit?"
            )


def _checked(learner: Any) -> Learner:
    if not isinstance(learner, GaussianProcess | Network):
        raise InputError(f"A learner is GaussianProcess(...) or Network(...), not {learner!r}.")
    return learner
