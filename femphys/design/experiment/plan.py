"""What the user gives, checked: a model, the noise of its fields, and any data already taken."""

import contextlib
import operator
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from femphys.core.errors import InputError, RunFailed
from femphys.core.observed import check_data
from femphys.core.quasi import quasi_normal
from femphys.core.settings import FailurePolicy, check_settings
from femphys.design.experiment.belief import Belief, in_normal_coordinates
from femphys.design.experiment.candidates import Candidate, check_noise, whole_field
from femphys.design.experiment.experiment import Experiment
from femphys.design.experiment.features import Features, Fields
from femphys.inverse.infer import infer
from femphys.inverse.likelihood import with_noise_levels
from femphys.inverse.posterior import Posterior
from femphys.runs import RunCounts, Runs

MAX_PARAMETERS = 30
NUMBERS_PER_BATCH = 400_000
_DRAWS = 2048


class Plan:
    """A model, the noise of the fields that could be measured, and any data taken already.

    `prior` is the model's, followed by any unknown noise levels.
    """

    def __init__(
        self,
        runs: Runs,
        noise: Any,
        given: Any,
        tolerance: float | None,
        seed: int,
        failures: FailurePolicy,
    ) -> None:
        check_settings(tolerance, seed, failures)
        self.runs, self.seed, self.failures = runs, seed, failures
        self.noise, self._given = check_noise(noise), given
        self.data = {}
        if isinstance(given, Posterior):
            self.data = {name: given.data[name] for name in given.fields}
        elif given is not None:
            self.data = check_data(given)
        noises = [*((name, o.noise) for name, o in self.data.items()), *self.noise.items()]
        levels = {name: noise.level for name, noise in noises[::-1] if noise.level is not None}
        self.levels, self.prior = list(levels), with_noise_levels(runs.prior, levels)
        if self.prior.dimension > MAX_PARAMETERS:
            raise InputError(f"Expected information takes at most {MAX_PARAMETERS} parameters.")
        self.tolerance = tolerance or (0.01 if runs.prior.dimension <= 2 else 0.03)
        self._before = runs.total
        self._example = _example(runs)
        self.shapes = {name: values.shape for name, values in self._example.items()}
        self.fields = {name: whole_field(name, n, self.shapes) for name, n in self.noise.items()}

    @property
    def counts(self) -> RunCounts:
        """The runs so far, with those that went into the posterior of the data taken."""
        return RunCounts(*map(operator.sub, astuple(self.runs.total), astuple(self._before)))

    def direct(self, features: Features, belief: Belief) -> Experiment:
        """The experiment on the model itself."""
        runs = self.runs
        return Experiment(
            lambda z, wanted: features(runs(runs.prior.from_normal(z)), wanted),
            features.parts,
            belief,
            len(self.levels),
            NUMBERS_PER_BATCH // sum(values.size for values in self._example.values()) + 64,
            lambda: runs.remaining,
        )

    def whole_experiment(self) -> Experiment:
        """With every reading of every field, which takes no runs to set up."""
        pilot = {name: values[None] for name, values in self._example.items()}
        features = Features(list(self.fields.values()), self.levels, pilot, loss=0)
        return self.direct(features, self.belief(np.random.default_rng(self.seed))[0])

    def belief(self, rng: np.random.Generator) -> tuple[Belief, np.ndarray]:
        """What is believed now, and draws of z from it."""
        z = self._draws(rng)
        return Belief(self.prior, z if self.data or not self.prior.is_standard else None), z

    def _draws(self, rng: np.random.Generator) -> np.ndarray:
        """Of z, from what is believed now."""
        if not self.data:
            if self.prior.is_standard:
                return quasi_normal(_DRAWS, self.prior.dimension, rng)
            return self.prior.draw(_DRAWS, rng)
        posterior = self._given
        if not isinstance(posterior, Posterior):
            # It only places the simulated trials, which are then weighted exactly.
            runs = self.runs
            posterior = infer(
                runs,
                runs.prior,
                self.data,
                tolerance=max(0.05, self.tolerance),
                max_runs=runs.remaining,
                seed=self.seed,
                failures=self.failures,
            )
            runs.used += posterior.runs.new + posterior.runs.reused
        for name in set(self.runs.prior.names) - set(posterior.names):
            raise InputError(f"The posterior in `given` knows no {name!r}. Give its data instead.")
        return in_normal_coordinates(self.prior, posterior.sample(_DRAWS, rng), rng)

    def scales(self, candidates: Sequence[Candidate]) -> dict[str, np.ndarray]:
        """A typical noise for each output, and NaN for those that no candidate reads."""
        scales = {c.field: np.full(self._example[c.field].size, np.nan) for c in candidates}
        medians = self.prior.from_normal(np.zeros((1, self.prior.dimension)))[0]
        levels = dict(zip(self.levels, medians[self.runs.prior.dimension :], strict=True))
        for c in candidates:
            example = np.abs(self._example[c.field].ravel()[c.entries])
            scale = c.noise.scale(
                example + 0.1 * example.max(), levels[c.field] if c.has_level else 1
            )
            scales[c.field][c.entries] = np.fmin(
                scales[c.field][c.entries], np.where(scale, scale, 1)
            )
        return {name: scale.reshape(self.shapes[name]) for name, scale in scales.items()}


def _example(runs: Runs) -> Mapping[str, np.ndarray]:
    """The fields of one run that works."""
    prior = runs.prior
    z = prior.draw(40, np.random.default_rng(0))
    z[0] *= not prior.is_standard
    fields: Fields = {}
    for point in z:
        with contextlib.suppress(RunFailed):
            fields = runs(prior.from_normal(point[None]))
            if not any(np.isnan(values).all() and values.size for values in fields.values()):
                break
    if not fields:
        raise RunFailed(f"Every run failed. The first: {runs.failures[0].reason}")
    return {name: np.nan_to_num(values[0]) for name, values in fields.items()}
