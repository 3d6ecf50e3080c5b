"""The two ways to evaluate a model, itself or its surrogate, in the order worth trying."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from femphys.core.errors import InputError, Untrustworthy
from femphys.design.criteria import Quantities
from femphys.design.emulated import emulate
from femphys.design.experiment import Design, Experiment, Source
from femphys.design.experiment.candidates import Candidate, measured
from femphys.design.experiment.features import Features, Fields
from femphys.design.experiment.linearised import Linearised
from femphys.design.experiment.plan import NUMBERS_PER_BATCH, Plan
from femphys.design.gain.simulation import Simulation

MAX_READINGS = 50_000
_FEWEST_DIRECT = 20_000  # runs, below which the model itself is not sampled
_PLENTY = 100_000  # runs, from which a doubtful surrogate is not worth having
_MANY_READINGS, _MANY_TERMS = 100, 12  # from which a surrogate pays even for a vectorised model


Result = TypeVar("Result")


@dataclass(frozen=True)
class Attempt(Generic[Result]):
    """`fault` says why the result's `error` is above the tolerance, if it is."""

    result: Result
    error: float
    fault: str


class Routes:
    """To the `quantities` of sets of `candidates`. A surrogate is checked on `designs`."""

    def __init__(
        self,
        plan: Plan,
        candidates: Sequence[Candidate],
        designs: Sequence[Design],
        quantities: Quantities,
    ) -> None:
        self._plan, self._runs, self._designs = plan, plan.runs, designs
        taken = (measured(name, observed, plan.shapes) for name, observed in plan.data.items())
        self._candidates = [*candidates, *taken]
        self._readings = sum(len(candidate.entries) for candidate in self._candidates)
        if self._readings > MAX_READINGS:
            raise InputError(
                f"There are {self._readings:,} readings, and at most {MAX_READINGS:,} are allowed. "
                "Have the model return those that will be measured, or their POD coefficients."
            )
        self._rng = np.random.default_rng([plan.seed, 4])
        self._belief, self._z = plan.belief(self._rng)
        self._model_z = self._z[:, : plan.runs.prior.dimension]
        self._quantities = quantities

    def follow(
        self, attempt: Callable[[Simulation], Attempt[Result]], what: str, terms: float
    ) -> Result:
        """The first result without a fault. If there is none, raise with the best one.

        An attempt estimates so many `terms`.
        """
        failed = []
        for simulation in self._simulations(terms):
            found = attempt(simulation)
            if not (fault := simulation.fault or found.fault):
                return found.result
            failed.append((found.error, fault, found.result))
        none = (np.inf, f"max_runs = {self._runs.max_runs:,} is too few.", None)
        error, fault, result = min(failed, key=lambda each: each[0], default=none)
        if self._plan.tolerance < error < 1:
            fault += f" A tolerance of about {1.5 * error:.1g} is within reach."
        raise Untrustworthy(
            f"{what} not within {self._plan.tolerance:g} nats. {fault}", result, self._runs
        )

    def _simulations(self, terms: float) -> Iterator[Simulation]:
        runs = self._runs
        simple = self._readings <= _MANY_READINGS and terms <= _MANY_TERMS
        if runs.vectorised and simple and not runs.expensive and runs.remaining > _FEWEST_DIRECT:
            yield self._direct()
            # A surrogate's runs are free, which helps only where they were what was short.
            if 0 < runs.remaining < runs.max_runs * 0.9:
                yield from self._emulated(frugal=False)
        else:
            yield from self._emulated(frugal=runs.remaining < _PLENTY)
            if runs.remaining > _FEWEST_DIRECT:
                yield self._direct()

    def _direct(self) -> Simulation:
        runs = self._runs
        features = self._features(runs(runs.prior.from_normal(self._model_z[:512])))
        return Simulation(self._plan, self._quantities, self._plan.direct(features, self._belief))

    def _emulated(self, frugal: bool) -> Iterator[Simulation]:
        plan, scales = self._plan, self._plan.scales(self._candidates)
        found = emulate(
            plan.runs,
            self._candidates,
            scales,
            self._model_z,
            self._features,
            self._effect,
            plan.tolerance,
            frugal,
            self._rng,
        )
        if frugal or not found.fault:
            newest, older = (self._on(found.features, s) for s in (found.source, found.older))
            yield Simulation(plan, self._quantities, newest, found, older)

    def _features(self, pilot: Fields) -> Features:
        good = np.array(True)
        for c in self._candidates:
            readings = pilot[c.field].reshape(len(pilot[c.field]), -1)[:, c.entries]
            good = good & ~np.isnan(readings.sum(axis=1))
        if np.sum(good) < 8:
            reason = self._runs.failures[0].reason
            raise Untrustworthy(
                f"The model fails over most of the prior: {reason}", runs=self._runs
            )
        kept = {name: pilot[name][good] for name in {c.field for c in self._candidates}}
        loss = self._plan.tolerance / 100 / max(map(len, self._designs))
        return Features(self._candidates, self._plan.levels, kept, loss)

    def _on(self, features: Features, source: Source) -> Experiment:
        batch, levels = 4 * NUMBERS_PER_BATCH // features.size + 1024, len(self._plan.levels)
        return Experiment(source, features.parts, self._belief, levels, batch, lambda: math.inf)

    def _effect(self, features: Features, older: Source, newest: Source) -> np.ndarray:
        """How far the linearised value of each quantity moves between two surrogates."""
        belief, gains = self._belief, []
        u = belief.u(self._z[:256])
        axes = [belief.free_axes(known) for known in self._quantities.known]
        for experiment in (self._on(features, older), self._on(features, newest)):
            linearised = Linearised(experiment, u, experiment(u))
            gains.append([linearised.gain(self._designs, each) for each in axes])
        change = np.einsum("qt,tnd->ndq", self._quantities.coefficients, np.diff(gains, axis=0)[0])
        # Changes of either sign may cancel in the mean by luck.
        return np.max(np.abs(change.mean(axis=0)) + np.abs(change).mean(axis=0) / 4, axis=0)
